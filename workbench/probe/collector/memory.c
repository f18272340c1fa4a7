/* The live blocks of each allocator. A block is written only once a graph points into it, or once it lies, during a
 * replay, where such a block was. So an eager phase of any length writes nothing. */
#include "collector.h"

#include <search.h>

#define MOST_REUSES 64 /* of one vacated range */
#define YOUNG 16

enum use { UNWRITTEN, SEEN /* in a window */, POINTED_AT, REUSING, LAST_REUSE };
struct block {
  u64 address, size, time_ns, thread, python, native, reuses;
  enum use use;
};

u64 memory_changes;
atomic_ulong driver_allocations;

static void *live[ALLOCATORS], *vacated;
static struct {
  u64 address;
  enum allocator allocator;
} reusing[1024]; /* blocks that a replay may find alive */
static size_t reusing_count;
/* Most of torch's tensors die within a few operators, so the newest wait here and seldom reach a tree. */
static struct block young[YOUNG];
static size_t young_count;

static int by_overlap(const void *a, const void *b) {
  const struct block *one = a, *other = b;
  return (one->address >= other->address + other->size) - (other->address >= one->address + one->size);
}

static struct block *overlapping(void *const *tree, u64 address, u64 size) {
  struct block **found = *tree ? tfind(&(struct block){.address = address, .size = size}, tree, by_overlap) : NULL;
  return found ? *found : NULL;
}

static struct block *insert(void **tree, struct block block) {
  struct block *kept = malloc(sizeof *kept);
  if (kept && (*kept = block, tsearch(kept, tree, by_overlap))) return kept;
  free(kept);
  if (header) strcpy(header->fault, "memory ran out");
  return NULL;
}

static void erase(void **tree, struct block *block) {
  tdelete(block, tree, by_overlap);
  free(block);
}

static void write_block(enum allocator allocator, struct block *block, enum use use) {
  if (block->use == UNWRITTEN) {
    write_record(
        ALLOCATION,
        FIELDS(allocator, block->address, block->size, block->time_ns, block->thread, block->python, block->native),
        NULL, 0);
  }
  memory_changes += use >= REUSING;
  if (block->use != POINTED_AT && (use != SEEN || block->use == UNWRITTEN)) block->use = use;
}

static void vacate(u64 start, u64 end) {
  for (struct block *old; (old = overlapping(&vacated, start, end - start)); erase(&vacated, old)) {
    if (old->address < start) start = old->address;
    if (old->address + old->size > end) end = old->address + old->size;
  }
  insert(&vacated, (struct block){.address = start, .size = end - start});
}

/* The last reuse is never said to end, so that a reader does not take the range for free ever after. */
static void remove_blocks(enum allocator allocator, u64 address, u64 size, u64 python, u64 native) {
  for (struct block *block; (block = overlapping(&live[allocator], address, size)); erase(&live[allocator], block)) {
    if (block->use == UNWRITTEN || block->use == LAST_REUSE) continue;
    write_record(FREE, FIELDS(allocator, block->address, now_ns(), python, native), NULL, 0);
    memory_changes += block->use != SEEN;
    if (block->use == POINTED_AT) vacate(block->address, block->address + block->size);
  }
}

static void write_reusing(void) {
  for (; reusing_count; reusing_count--) {
    enum allocator allocator = reusing[reusing_count - 1].allocator;
    struct block *block = overlapping(&live[allocator], reusing[reusing_count - 1].address, 1);
    struct block *range = block && block->use <= SEEN ? overlapping(&vacated, block->address, block->size) : NULL;
    if (!range) continue;
    if (allocator == MAPPED)
      write_block(allocator, block, REUSING); /* a new mapping makes the old addresses good again */
    else if (range->reuses < MOST_REUSES)
      write_block(allocator, block, ++range->reuses < MOST_REUSES ? REUSING : LAST_REUSE);
  }
}

static void drop_ended_reuses(void) {
  size_t kept = 0;
  for (size_t i = 0; i < reusing_count; i++) {
    struct block *block = overlapping(&live[reusing[i].allocator], reusing[i].address, 1);
    if (block && block->address == reusing[i].address && block->use <= SEEN && block->reuses == i) {
      block->reuses = kept;
      reusing[kept++] = reusing[i];
    }
  }
  reusing_count = kept;
  if (kept > COUNT(reusing) / 2) write_reusing();
}

static void keep(enum allocator allocator, struct block made, bool is_used) {
  struct block *same = overlapping(&live[allocator], made.address, made.size);
  if (same && is_used && same->address == made.address) return;
  if (same) remove_blocks(allocator, made.address, made.size, 0, 0); /* they went unseen, as at a device reset */
  if (reusing_count == COUNT(reusing)) drop_ended_reuses();
  made.reuses = reusing_count; /* in a live block, its place in `reusing` */
  struct block *block = insert(&live[allocator], made);
  if (block && is_used)
    write_block(allocator, block, POINTED_AT);
  else if (block && overlapping(&vacated, made.address, made.size))
    reusing[reusing_count].address = made.address, reusing[reusing_count++].allocator = allocator;
}

static void keep_young(size_t count) {
  for (size_t i = 0; i < count; i++) keep(TORCH, young[i], false);
  memmove(young, young + count, (young_count -= count) * sizeof *young);
}

static bool drop_young(u64 address) {
  for (size_t i = young_count; i--;)
    if (young[i].address == address) return memmove(young + i, young + i + 1, (--young_count - i) * sizeof *young);
  return false;
}

/* Before a replay. Needs the lock. */
void write_reuses(void) {
  if (vacated) keep_young(young_count);
  write_reusing();
}

void allocated(enum allocator allocator, u64 address, u64 size, u64 native, bool is_used) {
  if (!running || !address || !size) return;
  struct block made = {address, size, now_ns(), thread_id(), python_stack(python_thread()), native, 0, UNWRITTEN};
  if (allocator < TORCH) driver_allocations++;
  LOCKED {
    if (young_count == YOUNG) keep_young(YOUNG / 2);
    if (allocator == TORCH)
      young[young_count++] = made;
    else
      keep(allocator, made, is_used);
  }
}

void released(enum allocator allocator, u64 address, u64 size) {
  if (!running || !address) return;
  bool is_written = false;
  size = size ?: 1;
  LOCKED {
    if (allocator == TORCH && drop_young(address)) continue;
    /* cuMemFree and cuMemFreeAsync each free the other's memory too. */
    if (allocator <= ASYNC && !overlapping(&live[allocator], address, 1))
      allocator = allocator == DEVICE ? ASYNC : DEVICE;
    struct block *block = overlapping(&live[allocator], address, size);
    is_written = block && (block->use != UNWRITTEN || allocator == MAPPED);
    if (block && !is_written) erase(&live[allocator], block);
  }
  if (!is_written) return;
  u64 python = python_stack(python_thread()), native = python ? 0 : native_stack();
  LOCKED remove_blocks(allocator, address, size, python, native);
}

/* Writes each block that an aligned word of the values points into. Says whether one is pinned host memory. */
bool write_blocks_of(const struct buffer *values, bool is_pointed_at) {
  bool is_on_host = false;
  uint32_t size;
  keep_young(young_count);
  for (size_t at = 0; at + sizeof size <= values->size; at += size) {
    memcpy(&size, values->bytes + at, sizeof size);
    at += sizeof size;
    for (size_t offset = 0; offset + 8 <= size && at + offset + 8 <= values->size; offset += 8) {
      u64 word;
      memcpy(&word, values->bytes + at + offset, sizeof word);
      for (int allocator = 0; allocator < ALLOCATORS && word >> 16 && !(word >> 57); allocator++) {
        struct block *block = overlapping(&live[allocator], word, 1);
        if (block) write_block(allocator, block, is_pointed_at ? POINTED_AT : SEEN);
        is_on_host |= block && allocator == HOST;
      }
    }
  }
  return is_on_host;
}

void forget_memory(void) {
  for (int allocator = 0; allocator < ALLOCATORS; allocator++) empty_tree(&live[allocator]);
  empty_tree(&vacated);
  reusing_count = young_count = 0;
}

/* For allocators that Python follows. With `is_used` the block is written at once. */
EXPORT void collector_allocated(int allocator, u64 address, u64 size, int is_used) {
  if (allocator >= 0 && allocator < ALLOCATORS) allocated(allocator, address, size, 0, is_used);
}

EXPORT void collector_released(int allocator, u64 address) {
  if (allocator >= 0 && allocator < ALLOCATORS) released(allocator, address, 0);
}
