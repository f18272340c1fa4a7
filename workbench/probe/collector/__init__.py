"""The C library that is loaded into each CUDA process, and its build. It writes raw records, and decides nothing."""
