/* A graph's nodes and edges as the driver holds them, and the replays of each executable graph. */
#include "collector.h"

#include <search.h>

#define ALWAYS_REPLAYS 3

struct exec {
  u64 handle, nodes, count, tallied, memory_changes;
};
struct conditional {
  u64 node, count;
  CUgraph bodies[];
};
static void *execs, *conditionals;

u64 node_id(CUgraphNode node) {
  u64 id = 0;
  return node && !cuda.cuptiGetGraphNodeId(node, &id) ? id : 0;
}

/* The driver gives a conditional node's bodies only when the node is made. */
void write_bodies(u64 node, u64 graph, const CUgraphNodeParams *parameters) {
  if (!parameters || parameters->type != CU_GRAPH_NODE_TYPE_CONDITIONAL || !parameters->conditional.phGraph_out) return;
  size_t bytes = parameters->conditional.size * sizeof(CUgraph);
  LOCKED {
    remove_entry(&conditionals, node);
    struct conditional *made = add_entry(&conditionals, node, sizeof *made + bytes);
    if (made)
      made->count = parameters->conditional.size, memcpy(made->bodies, parameters->conditional.phGraph_out, bytes);
    write_record(BODY, FIELDS(graph, thread_id()), parameters->conditional.phGraph_out, bytes);
  }
}

static void add_graph(CUgraph graph, u64 container, struct buffer *nodes, struct buffer *edges);

static void add_node(CUgraphNode node, u64 container, struct buffer *nodes, struct buffer *edges) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  CUgraph child = NULL;
  const struct conditional *conditional = NULL;
  u64 id = node_id(node);
  cuda.cuGraphNodeGetType(node, &type);
  append(nodes, FIELDS(id, type, container));
  if (type == CU_GRAPH_NODE_TYPE_GRAPH && !cuda.cuGraphChildGraphNodeGetGraph(node, &child))
    add_graph(child, id, nodes, edges);
  if (type == CU_GRAPH_NODE_TYPE_CONDITIONAL) LOCKED conditional = find_entry(&conditionals, id);
  for (u64 i = 0; conditional && i < conditional->count; i++) add_graph(conditional->bodies[i], id, nodes, edges);
}

static void add_graph(CUgraph graph, u64 container, struct buffer *nodes, struct buffer *edges) {
  size_t count = 0, links = 0;
  if (!graph) return;
  bool is_read =
      !cuda.cuGraphGetNodes(graph, NULL, &count) && !cuda.cuGraphGetEdges_v2(graph, NULL, NULL, NULL, &links);
  CUgraphNode *handles = calloc(count + 2 * links + 1, sizeof *handles);
  CUgraphEdgeData *details = calloc(links + 1, sizeof *details); /* without it, a programmatic edge fails the query */
  is_read = is_read && handles && details;
  CUgraphNode *from = is_read ? handles + count : NULL, *to = is_read ? from + links : NULL;
  is_read = is_read && !(count && cuda.cuGraphGetNodes(graph, handles, &count));
  is_read = is_read && !(links && cuda.cuGraphGetEdges_v2(graph, from, to, details, &links));
  if (!is_read) fault("a graph's nodes could not be read");
  for (size_t i = 0; is_read && i < count; i++) add_node(handles[i], container, nodes, edges);
  for (size_t i = 0; is_read && i < links; i++) append(edges, FIELDS(node_id(from[i]), node_id(to[i])));
  free(handles);
  free(details);
}

/* With those of its child graphs and bodies. Returns how many nodes there are. */
u64 write_topology(CUgraph graph) {
  struct buffer nodes = {0}, edges = {0};
  add_graph(graph, 0, &nodes, &edges);
  u64 count = nodes.size / (3 * sizeof(u64));
  append(&nodes, edges.bytes, edges.size);
  LOCKED write_record(TOPOLOGY, FIELDS(thread_id(), count), nodes.bytes, nodes.size);
  free(nodes.bytes);
  free(edges.bytes);
  return count;
}

static void write_tally(struct exec *exec) {
  if (exec->tallied != exec->count) write_record(TALLY, FIELDS(exec->handle, exec->tallied = exec->count), NULL, 0);
}

/* After an update too, so that the next replay is written. */
void remember_exec(u64 handle, u64 nodes) {
  LOCKED {
    struct exec *exec = add_entry(&execs, handle, sizeof *exec);
    if (exec) exec->nodes = nodes ?: exec->nodes, exec->memory_changes = memory_changes - 1;
  }
}

void forget_exec(u64 handle) {
  LOCKED {
    struct exec *exec = find_entry(&execs, handle);
    if (exec) write_tally(exec);
    remove_entry(&execs, handle);
  }
}

/* A replay tells nothing new unless memory that some graph points into has changed hands since the last one. */
struct replay count_replay(u64 handle) {
  struct replay replay = {0};
  LOCKED {
    struct exec *exec = add_entry(&execs, handle, sizeof *exec);
    write_reuses();
    if (header) header->replays++;
    if (!exec) continue;
    exec->count++;
    replay = (struct replay){exec->count, exec->nodes ?: 1,
                             exec->count <= ALWAYS_REPLAYS || exec->memory_changes != memory_changes};
    exec->memory_changes = memory_changes;
  }
  return replay;
}

static void visit(const void *entry, VISIT order, int depth) {
  (void)depth;
  if (order == postorder || order == leaf) write_tally(*(struct exec *const *)entry);
}

bool has_graphs(void) { return __atomic_load_n(&execs, __ATOMIC_RELAXED); }

void write_tallies(void) {
  LOCKED twalk(execs, visit);
}

void forget_graphs(void) {
  empty_tree(&execs);
  empty_tree(&conditionals);
}
