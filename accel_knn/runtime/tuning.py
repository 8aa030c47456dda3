"""Every size and cost that decides how a search is cut up and which way it takes. None can change an answer.

Code reads `tuning` when it runs, never at import, so tests can set tiny sizes and reach both sides of each switch.
Costs that differ between CPUs belong to the instruction sets in backends/cpu/codegen/isa.py instead. A kernel keeps
beside its code the sizes that are compiled into it, and the rough cost by which its work is shared among threads.

"Work" is counted in columns of a (query, row) pair as the int8 screen sees them. A core does about 10¹¹ a second.
"""

from dataclasses import dataclass

from .memory import MB


@dataclass(slots=True)
class Tuning:
    # The engine. Its three buffers and the back end's scratch together keep within the contract's 256 MB.
    block_bytes: int = 96 * MB  # rows that are converted and encoded at once, when no index keeps them
    batch_bytes: int = 32 * MB  # queries that are converted at once
    checked_bytes_per_task: int = 4 * MB
    held_pair_bytes: int = 32 * MB  # a radius search whose pairs need more counts them first, and then searches again
    pairs_sorted_at_once: int = 2**17  # by one task, in a radius search's result
    longest_sorted_list: int = 2**21  # a query with more neighbours in its radius gets a k-nearest search instead
    merged_at_once: int = 2**20  # neighbours of one query, when two sorted lists are merged
    matrix_piece_bytes: int = 32 * MB  # input that `pairwise_distances` and `top_k` convert at once
    fast_path_values: int = 2**14  # the most values in the queries, or in the result, of a tiny search

    # The index.
    listed_ids_at_once: int = 2**18  # of `exclude` and `candidates`; each takes about 100 bytes of scratch memory
    # A tiny search reads the rows added last as they are, until their values exceed this.
    # Each row counts `tiny_overhead_columns` more than it has.
    most_unprepared_values: int = 2**16
    pair_batches: int = 16  # `pairs` searches a block's own rows in this many batches, each against the later rows
    fewest_queries_in_a_pair_batch: int = 1024
    longest_gap_read_through: int = 2**16  # bytes between listed rows of a file; a longer gap repays another read
    most_removed_share: float = 0.2  # removed rows are only masked until they are more than this share of all

    # The caller's rows.
    copied_bytes: int = 32 * MB  # of rows that are copied, converted from a table or read from a mapped file at once
    mapped_bytes_copied_at_once: int = MB  # fewer mapped queries are copied, which is quicker than watching their file

    # The estimators.
    spare_donors: int = 6  # The imputer's first search asks for 2k neighbours, plus this many.
    first_radius_batch: int = 256  # queries; later batches are sized by the number of neighbours that these had
    distances_at_once: int = 2**20  # of a precomputed matrix, or of one that scikit-learn computes
    one_hot_bits_per_column: int = 128  # under "hamming", comparing codes is quicker than counting more bits
    neighbours_per_vote: int = 2**19  # held at once while predicting; a vote takes about 100 bytes for each

    # Models of tables. Unlike the other fields, the three sizes of samples can change which settings are chosen.
    numbers_per_model_batch: int = 2**21  # coordinates, neighbours and probabilities that are held at once
    rows_to_choose_a_space: int = 4000  # the sample that gives the columns' weights and the scaling
    rows_to_score_a_space: int = 1600  # rows of that sample that are held out and predicted
    rows_to_score_votes: int = 6000  # rows that are held out and predicted to choose k

    # The reference.
    reference_terms: int = 2**19  # (query, row, column) terms held at once

    # Weighted metrics, whose candidates come from a search among the rows' images.
    spare_image_candidates: int = 1  # asked for beyond k, to show that no other row can tie with the k-th
    image_candidates_at_once: int = 2**18

    # Threads.
    work_per_thread: float = 5e7  # less work does not repay waking a thread
    brief_work: float = 4e9  # the calling thread stays out of longer jobs, since Ctrl-C cannot reach into a kernel

    # The choice of a back end. These are estimates, and none for the GPU was measured on a card.
    queries_expected_of_an_index: int = 32
    seconds_to_load_numba: float = 0.6
    seconds_to_load_cupy: float = 3  # importing it, starting CUDA, and the self-test
    reference_seconds_per_call: float = 3e-4
    reference_terms_per_second: float = 3e8
    reference_terms_per_sorted_pair: int = 40
    cpu_seconds_per_call: float = 1e-4
    cpu_work_per_second: float = 1e11  # of one core
    cpu_work_per_neighbour: float = 12_000
    cpu_work_to_read_a_value: float = 50
    cpu_shares_read: tuple[float, float] = (0.01, 0.1)  # the least and the most of real rows that cells read
    cpu_columns_per_share_read: float = 1600  # between those two, the share grows with the columns
    gpu_seconds_per_call: float = 3e-4
    gpu_copied_bytes_per_second: float = 8e9  # between the host's pageable memory and the card

    # The reference as a stand-in, while a thread compiles.
    longest_stand_in_seconds: float = 20  # a search that would take the reference longer waits; with 0, all do
    stand_in_result_copied_freely: int = MB // 4
    largest_stand_in_result: int = 16 * MB  # an attempt that may be given up works on a copy of its lists
    screened_values_at_once: int = 2**16  # of the rows, when a NumPy screen spares the reference most pairs
    screened_reference_speedup: float = 8
    stand_in_turn_seconds: float = 0.03  # how long the reference works before it looks whether the compiler is done

    # The GPU: memory.
    gpu_kept_share: float = 0.8  # of the card's memory, the most that one block of rows may keep
    gpu_passing_share: float = 0.5  # the most for one piece of rows that are only passing through the card
    gpu_buffer_bytes: int = 256 * MB  # for one batch of queries: their codes, candidates and results
    gpu_most_queries: int = 2**15  # in a batch
    gpu_pairs_per_lot: int = 2**19  # that a radius search hands to the host at once

    # The GPU: the (query, row, column) terms of one launch, which Ctrl-C cannot interrupt.
    gpu_exact_terms_per_launch: int = 2**34
    gpu_float32_terms_per_launch: int = 2**37
    gpu_screened_terms_per_launch: int = 2**40

    # The GPU: scans.
    gpu_fewest_screened_columns: int = 8  # Codes are padded to 64 bytes, so narrower rows would grow too much.
    gpu_fewest_screened_words: int = 4
    gpu_smallest_capacity: int = 2**12  # of a query's buffer of candidates
    gpu_largest_capacity: int = 2**18
    gpu_slots_for_few_queries: int = 2**17  # A batch's buffers have at least this many slots in all.
    gpu_growth_per_round: float = 4  # Buffers have room for a round that multiplies the rows seen by this.
    gpu_neighbours_expected_in_a_radius: int = 256
    gpu_guess_margin: float = 3  # added to a guessed bound, in typical errors of both codes; a low guess costs a rescan
    gpu_most_stripes_per_block: int = 16
    gpu_blocks_per_multiprocessor: int = 8  # A launch is cut into at least this many, if its stripes allow.

    # The CPU: sizes of tasks.
    scratch_bytes: int = 80 * MB  # for all threads together
    queries_per_task: int = 256  # enough to share the cost of fetching each row
    values_per_task: int = 2**19  # of a task that encodes or measures rows
    entries_per_task: int = 2**20  # of `top_k`
    matrix_work_per_task: int = 2**30
    chunk_bytes: int = 2**18  # of rows that are reused while they are in the L2 cache
    mask_rows_at_once: int = 2**16
    radius_room_per_query: int = 2**8  # pairs that a radius search's task holds before it hands them over
    rows_per_neighbour_in_a_part: int = 64  # rows are split among threads only if each part has this many times k

    # The CPU: tiny searches, which run on the calling thread.
    fast_path_work: float = 3e7  # below this, one thread scans a few queries sooner than tasks can be set up
    fewest_columns_for_a_long_tiny_scan: int = 64
    long_tiny_scan_factor: float = 10  # on such rows, a single query may take this many times `fast_path_work`
    longest_tiny_list: int = 256  # above this k, a tiny search measures every row and buffers its neighbours
    fewest_values_to_encode_one_query: int = 2**18  # on a smaller block, a tiny search screens in float32
    tiny_overhead_columns: int = 32  # the fixed cost of a pair, as a number of columns
    tiny_work_per_exact_column: int = 32
    tiny_work_per_screened_row: int = 256
    tiny_work_per_screened_column: int = 96  # times the screen's `cost`
    tiny_measured_per_neighbour: int = 8  # On shuffled rows, about k (1 + ln(rows / k)) enter the list on the way.
    most_tiny_walks: int = 64  # queries that walk down the tree without being shared among threads
    most_neighbours_of_tiny_walks: int = 4096  # of all those queries together

    # The CPU: centred products.
    fewest_columns_for_a_product: int = 16  # in a narrower matrix, roots and stores take most of the time anyway
    fewest_rows_for_a_product: int = 128  # on each side of a matrix, to repay centring the other side
    largest_share_of_exact_entries: float = 0.04  # if more need their exact distance, direct differences are quicker
    most_rows_to_stream_past: int = 1024  # with up to this many rows, the queries stream past the rows
    most_values_to_stream_past: int = 2**20  # the rows are then kept a second time, as float32
    queries_that_repay_packed_rows: int = 256
    most_narrow_columns: int = 32  # up to this width, k = 1 has a kernel that stores no estimates
    most_neighbours_among_few_rows: int = 32
    wasted_pairs_among_few_rows: int = 24  # If queries measure this many pairs beyond 2k, another source takes over.
    product_work_per_task: int = 2**28
    few_rows_group_bytes: int = 2**17
    fewest_wide_columns: int = 4096  # from this width on, all pairs are estimated before any is measured
    most_wide_rows: int = 2048  # with more, a scan measures too small a share of them for that to pay
    fewest_queries_for_wide_rows: int = 8
    wide_section_columns: int = 512

    # The CPU: lists of neighbours.
    longest_unbuffered_list: int = 32  # above this k, new neighbours are buffered and sorted in together
    largest_buffer: int = 2**16

    # The CPU: building on demand.
    fewest_queries_that_wait: int = 64  # a smaller search never waits for cells or a prefilter to be built
    fewest_rows_for_duplicates: int = 4096
    many_copies: int = 32  # rows with more equal copies than this slow a search, unless the later ones are left out

    # The CPU: screens.
    screen_overhead_columns: int = 24  # the fixed cost of screening a pair, as a number of columns
    exact_overhead_columns: int = 128  # the fixed cost of an exact distance, as a number of columns
    exact_overhead_words: int = 48  # the same for packed bits
    lookup_slowness: float = 10  # how many times slower a panel's table lookups are than one exact distance, per word
    recheck_slowness: float = 8  # how many times slower the int8 screen is on a lone pair than in a tile
    fewest_columns_for_codes: int = 5  # below this, unpacking a dot product costs more than float32 differences do
    queries_that_repay_codes: int = 48
    first_budget_per_query: int = 96  # wasted exact distances allowed at the start, while bounds are still loose
    shortest_detour: int = 1024  # rows that a finer screen takes over before the coarser one is tried again
    fewest_columns_for_pca: int = 96
    fewest_rows_for_pca: int = 4096
    queries_that_repay_pca: int = 250  # times the CPU's `float32_work`, since rows are projected in float32
    work_that_repays_pca: float = 3e10  # the cost of finding the components, which hardly depends on the rows
    pca_worthwhile_below: float = 0.8  # its estimated time as a share of the plain int8 screen's

    # The CPU: scanning each pair once, where the rows are their own queries.
    least_work_of_a_mutual_pair: float = 48  # for cheaper pairs, keeping two lists costs more than it saves
    mutual_group_rows: int = 8192
    fewest_mutual_group_rows: int = 1024
    mutual_rows_per_neighbour: int = 16  # smaller groups would start from bounds that are too loose
    mutual_chunk_tiles: int = 48  # rows that share one bound

    # The CPU: the first bound of a scan, guessed from a sample.
    fewest_rows_for_a_guess: int = 4096
    fewest_neighbours_for_a_guess: int = 48  # queries × k; with fewer, we guess only if the rows look sorted
    guess_strides: tuple[int, int] = (16, 64)  # rows for each sampled row, at a large k and at a small one
    most_rows_behind_a_guess: int = 200_000  # the sample stops growing at this many rows
    guess_deviations: float = 4  # a margin that leaves about one guess in 20,000 too low

    # The CPU: cells.
    cell_rows: int = 128  # on average; smaller cells prune more rows, but each visit to one has a fixed cost
    most_cell_rows: int = 384  # a larger group is split again
    k_means_rows_per_centre: int = 16  # the size of the sample from which a node's centres are found
    k_means_rounds: int = 3
    cells_read_at_once: int = 6  # Each query reads this many nearest cells alone. It reads the others in a group.
    queries_per_cell_task: int = 2048
    fewest_columns_for_cells: int = 8
    fewest_rows_for_cells: int = 4096
    work_per_cell: float = 2000  # the fixed cost of a query's visit to a cell
    work_per_cell_query: float = 6e5  # the fixed cost of a query, however few cells it visits
    work_to_build_cells: float = 400  # in float32 multiply-adds for each value of the rows
    queries_that_repay_an_estimate: int = 600  # Estimating what cells would save costs a scan for a few queries.
    work_that_repays_an_estimate: float = 4e9
    probe_rows: int = 16  # rows that stand in for queries in that estimate
    neighbours_per_probe: int = 10
    cells_overhead: float = 1.5  # a query's whole work, as a multiple of the work of scoring its rows
    # The cells' estimated time, as a share of the scan's. Below the first they are built without trying the prefilter.
    # Below the second they are built if there is no prefilter.
    cells_surely_pay_below: float = 0.15
    cells_may_pay_below: float = 0.7
    cells_handicap: float = 1.1  # once they are built, they take a search if they are quicker by this factor

    # The CPU: the tree.
    most_columns_for_a_tree: int = 12
    fewest_rows_for_a_tree: int = 256
    queries_that_repay_a_tree: int = 800
    queries_that_repay_a_wide_tree: int = 8000  # from 5 columns walks are longer, and the int8 screen competes
    trial_queries: int = 8  # walked first, to learn whether the tree pays
    work_per_neighbour: float = 12_000  # of keeping a query's list in order
    work_to_set_up_a_scan: float = 1.2e8
    work_per_tree_task: float = 2e8
    most_columns_for_a_join: int = 6  # on wider rows, the boxes of most leaves are near each other
    leaves_per_join_task: int = 256
    tree_rows_per_task: int = 2**15

    # Sparse rows.
    columns_per_value_of_wide_rows: float = 16  # Rows with fewer columns for each stored value are made dense.
    dense_columns_per_sparse_value: int = 64  # in the estimates by which a back end is chosen
    rows_per_inverted_index: int = 2**17  # at most 2¹⁸, since a radius search hands over twice as many pairs
    values_per_inverted_index: int = 2**23  # Ctrl-C gets through between building one and the next.
    fewest_rows_for_overlaps: int = 128  # on each side of a matrix; a smaller one gets exact distances
    inverted_tasks_per_thread: int = 8  # Queries differ widely in cost, so threads need many tasks to end together.
    rows_per_sparse_tile: int = 4096
    merged_values_per_task: int = 2**20  # of a task that computes exact distances
    inverted_work_per_value: float = 20  # of a pair, for each value that its two rows have
    list_entries_per_merged_value: float = 4  # reading these takes as long as one value of an exact distance
    long_list_shares: tuple[float, ...] = (1 / 32, 1 / 16, 1 / 8, 1 / 4)  # of the rows: the cut-offs for skipping
    most_entries_for_seeding: float = 1 / 8  # Seeding stops once entries read are this share of the unread ones.
    rows_sampled_before_skipping: int = 2048  # to count the exact distances that skipping would cost


tuning = Tuning()
