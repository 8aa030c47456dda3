// Runs a CUDA grid on one CPU thread: a block at a time, with a fibre for each of its threads.
//
// Blocks, warps and lanes take their turns in a shuffled order, and each warp runs as far ahead as the barriers
// let it. So a missing barrier changes the answer. Blocks never overlap, so races between them go unseen.
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <tuple>
#include <vector>

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace emulator {
namespace {

constexpr int WARP = 32, MOST_THREADS = 1024;
constexpr int STACK_BYTES = 64 * 1024 + 64;  // the odd size spreads stacks over the cache

constexpr int MOST_SHARED_BYTES = 227 * 1024;
constexpr int MOST_IDLE_TURNS = 100;

enum State { READY, AT_WARP_OPERATION, AT_BARRIER, POLLING, FINISHED };

// Does one instruction for a whole warp, given each lane's operands.
typedef void (*WarpOperation)(void* const* operands);

struct Fibre {
    jmp_buf resume;
    State state;
    WarpOperation operation;
    bool started;
};

Fibre fibres[MOST_THREADS];
void* operands[MOST_THREADS];
jmp_buf scheduler;
std::function<void()> kernel;
std::minstd_rand chance;
const char* fault;
bool votes_cast, votes_counted;  // for __syncthreads_or: at the coming barrier, and at the last one
bool made_progress;              // whether any thread did more than poll, in this turn of the block
void (*between_turns)();         // what the hardware does by itself, such as finishing a copy
alignas(1024) char dynamic_shared[MOST_SHARED_BYTES];
unsigned dynamic_shared_bytes;

// setjmp, unlike swapcontext, makes no system call.
__attribute__((noinline)) void wait_as(State state) {
    Fibre& fibre = fibres[threadIdx.x];
    fibre.state = state;
    made_progress |= state != POLLING;
    if (!_setjmp(fibre.resume)) _longjmp(scheduler, 1);
}

void run_kernels_forever() {
    while (true) {
        kernel();
        wait_as(FINISHED);
    }
}

void start_fibre(int thread) {
    static char stacks[MOST_THREADS][STACK_BYTES];
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[thread];
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, run_kernels_forever, 0);
    fibres[thread].started = true;
    setcontext(&context);
}

__attribute__((noinline)) void run_thread(int thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibres[thread].started) _longjmp(fibres[thread].resume, 1);
    start_fibre(thread);
}

void with_whole_warp(WarpOperation operation, void* own_operands) {
    fibres[threadIdx.x].operation = operation;
    operands[threadIdx.x] = own_operands;
    wait_as(AT_WARP_OPERATION);
}

std::vector<int> shuffled(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), chance);
    return order;
}

int count_in(State state, int first, int threads) {
    return std::count_if(fibres + first, fibres + first + threads, [&](const Fibre& f) { return f.state == state; });
}

void release(int first, int threads) {
    for (int thread = first; thread < first + threads; thread++) fibres[thread].state = READY;
}

// Until each lane has finished, reached a barrier, or must wait for another warp.
void run_warp(int first, const std::vector<int>& lanes) {
    Fibre* warp = fibres + first;
    while (!fault) {
        for (int lane : lanes)
            if (warp[lane].state == READY || warp[lane].state == POLLING) run_thread(first + lane);
        auto agrees = [&](const Fibre& f) { return f.state == AT_WARP_OPERATION && f.operation == warp->operation; };
        if (std::all_of(warp, warp + WARP, agrees)) {
            warp->operation(operands + first);
            release(first, WARP);
        } else if (fault || count_in(POLLING, first, WARP) || !count_in(AT_WARP_OPERATION, first, WARP)) return;
        else fault = "only part of a warp reached a warp-wide instruction";
    }
}

void run_block(int threads) {
    std::vector<int> lanes = shuffled(WARP);
    memset(dynamic_shared, 0xa5, dynamic_shared_bytes);
    release(0, threads);
    for (int idle_turns = 0; !fault; idle_turns = made_progress ? 0 : idle_turns + 1) {
        made_progress = false;
        for (int warp : shuffled(threads / WARP)) run_warp(warp * WARP, lanes);
        if (between_turns) between_turns();
        if (fault || count_in(FINISHED, 0, threads) == threads) return;
        if (count_in(AT_BARRIER, 0, threads) == threads) {
            votes_counted = votes_cast;
            votes_cast = false;
            release(0, threads);
        } else if (!count_in(POLLING, 0, threads)) fault = "only part of a block reached a barrier";
        else if (idle_turns > MOST_IDLE_TURNS) fault = "the block waits for ever";
    }
}

// Each allocation lies between pages that cannot be read or written. Touching one ends the launch.
void on_illegal_access(int) {
    fault = "an access outside an allocation";
    _longjmp(scheduler, 1);
}

// Returns what went wrong, or null.
template <class... Parameters>
const char* launch(void (*function)(Parameters...), int blocks, int threads, unsigned seed, int count, char** arguments,
                   const size_t* sizes) {
    const size_t expected[] = {sizeof(Parameters)...};
    if (!std::equal(sizes, sizes + count, std::begin(expected), std::end(expected)))
        return "the arguments have the wrong sizes";
    if (blocks < 1 || threads < 1 || threads > MOST_THREADS || threads % WARP) return "invalid launch shape";
    if (fault)  // the last launch left its fibres in mid-kernel
        for (Fibre& fibre : fibres) fibre.started = false;
    fault = nullptr;
    chance.seed(seed);
    char** next = arguments;
    std::tuple<Parameters...> values{*(Parameters*)*next++...};  // braces evaluate in order
    kernel = [&] { std::apply(function, values); };
    gridDim.x = blocks;
    struct sigaction ours = {}, theirs;
    ours.sa_handler = on_illegal_access;
    ours.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &ours, &theirs);
    for (int block : shuffled(blocks)) {
        blockIdx.x = block;
        if (!fault) run_block(threads);
    }
    sigaction(SIGSEGV, &theirs, nullptr);
    return fault;
}

}  // namespace
}  // namespace emulator

extern "C" void set_dynamic_shared_bytes(unsigned bytes) { emulator::dynamic_shared_bytes = bytes; }

#define EXPORT_KERNEL(name)                                                                                      \
    extern "C" const char* launch_##name(int blocks, int threads, unsigned seed, int count, char** arguments,   \
                                         const size_t* sizes) {                                                  \
        return emulator::launch(name, blocks, threads, seed, count, arguments, sizes);                           \
    }
