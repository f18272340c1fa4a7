/* Kernels, copies and memsets as they ran on the GPU, from CUPTI's activity buffers. */
#include "collector.h"

#define BUFFER_BYTES (4 << 20)
#define BATCH 256

/* Not CUPTI_ACTIVITY_KIND_MEMCPY2, for peer copies: with it CUPTI 13.0 spoils other records and can crash the program. */
static const CUpti_ActivityKind KINDS[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                           CUPTI_ACTIVITY_KIND_MEMSET};

struct name {
  u64 pointer, text;
};
static uint8_t *_Atomic spare; /* fresh memory would stall a launch on page faults */

static void lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
  *buffer = atomic_exchange(&spare, NULL) ?: calloc(1, BUFFER_BYTES);
  *size = *buffer ? BUFFER_BYTES : 0, *most_records = 0;
}

#define OPERATION(record, of_kind)                                                                     \
  .kind = of_kind, .start_ns = (record)->start, .end_ns = (record)->end, .device = (record)->deviceId, \
  .stream = (record)->streamId, .correlation = (record)->correlationId, .graph = (record)->graphId,    \
  .node = (record)->graphNodeId

static bool read_operation(const CUpti_Activity *record, struct operation *operation) {
  const CUpti_ActivityKernel10 *kernel = (const void *)record;
  const CUpti_ActivityMemcpy6 *copy = (const void *)record;
  const CUpti_ActivityMemset4 *fill = (const void *)record;
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
    *operation = (struct operation){
        OPERATION(kernel, LAUNCH), .name = (u64)kernel->name,
        .shape = {kernel->gridX, kernel->gridY, kernel->gridZ, kernel->blockX, kernel->blockY, kernel->blockZ}};
  else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
    *operation = (struct operation){OPERATION(copy, COPY),
                                    .copy_kind = copy->copyKind | copy->srcKind << 8 | copy->dstKind << 16,
                                    .bytes = copy->bytes};
  else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
    *operation = (struct operation){OPERATION(fill, MEMSET), .bytes = fill->bytes};
  else
    return false;
  return true;
}

/* CUPTI shares one string among the records of a kernel, so each is hashed once a buffer. */
static void write_operations(struct operation *operations, size_t count, void **names) {
  LOCKED {
    for (struct operation *each = operations; each < operations + count; each++) {
      struct name *name = each->name ? add_entry(names, each->name, sizeof *name) : NULL;
      if (name && !name->text) name->text = text((const char *)each->name);
      each->name = name ? name->text : 0;
    }
    if (count) write_record(OPERATIONS, operations, count * sizeof *operations, NULL, 0);
  }
}

static void take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid) {
  (void)size;
  struct operation operations[BATCH];
  CUpti_Activity *record = NULL;
  void *names = NULL;
  size_t count = 0, lost = 0;
  while (running && buffer && valid && !cuda.cuptiActivityGetNextRecord(buffer, valid, &record))
    if ((count += read_operation(record, &operations[count])) == BATCH)
      write_operations(operations, count, &names), count = 0;
  write_operations(operations, count, &names);
  empty_tree(&names);
  if (running && !cuda.cuptiActivityGetNumDroppedRecords(context, stream, &lost) && lost) LOCKED write_record(LOST, FIELDS(lost), NULL, 0);
  if (buffer) free(atomic_exchange(&spare, memset(buffer, 0, valid)));
}

/* torch.profiler leaves its own buffer callbacks and clock behind, so ours are given each time. */
bool switch_activity(bool on) {
  if (on && profiler_clock) cuda.cuptiActivityRegisterTimestampCallback(now_ns);
  bool worked = !on || check(cuda.cuptiActivityRegisterCallbacks(lend_buffer, take_buffer), "taking activity buffers");
  for (size_t i = 0; i < COUNT(KINDS) && worked; i++)
    worked = check((on ? cuda.cuptiActivityEnable : cuda.cuptiActivityDisable)(KINDS[i]), "switching activity records");
  return on && worked;
}

void deliver_activity(bool force) { cuda.cuptiActivityFlushAll(force ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0); }
