/* The raw records of one process. analysis/reduce/raw.py reads them, and says what each field means.
 * Every field has 64 bits. A record is its size and type, the fields, then a tail, padded to 8 bytes. */
#pragma once
#include <stdint.h>

typedef uint64_t u64;

#define RAW_MAGIC 0x3130574152474357 /* "WCGRAW01" */
#define HEADER_BYTES 4096

struct header {
  u64 magic, end, replays;
  char fault[512];
};

enum record {
  PROCESS = 1,
  TEXT,
  PYTHON_STACK,
  NATIVE_STACK,
  CALL,
  NODE,
  BODY,
  TOPOLOGY,
  ALLOCATION,
  FREE,
  OPERATIONS,
  WINDOW,
  PROFILER,
  TALLY,
  LOST,
  NOTE,
  END
};

enum action {
  LAUNCH,
  COPY,
  MEMSET,
  GRAPH_LAUNCH,
  BEGIN_CAPTURE,
  END_CAPTURE,
  INSTANTIATE,
  SYNC,
  ORDER,
  SET_NODE,
  SET_EXEC_NODE,
  UPDATE_EXEC,
  ENABLE_NODE,
  DESTROY_EXEC,
  DESTROY_GRAPH,
  ALLOCATE,
  RELEASE,
  MARK
};

/* The last three hand out parts of what the first four have got from the driver. */
enum allocator { DEVICE, ASYNC, MAPPED, HOST, TORCH, CUPY, PINNED, ALLOCATORS };

struct call { /* tail: values, each a 32-bit length and its bytes */
  u64 action, function, start_ns, end_ns, thread, correlation, result, on_timeline;
  u64 python, native, other_python; /* stacks */
  u64 symbol, stream, is_blocking, handle, graph, node, count, shape[6];
};

struct operation {
  u64 kind, copy_kind, name, start_ns, end_ns, device, stream, correlation, graph, node, bytes;
  int32_t shape[6];
};
