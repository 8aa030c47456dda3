"""What the process provides: threads, progress, memory limits, devices, atomic writes and lazy imports."""
