/* The example, with the name NAME and whatever else the macros below change. */

#include <tensorport.h>

#define tensorport_plugin example
#include "../../examples/c/plugin.c"
#undef tensorport_plugin

#define QUOTE(word) #word
#define TEXT(word) QUOTE(word)

#ifdef JOINS
/* A compiler of graphs that knows one node: a join of two vectors. */
static tp_status claim(tp_device *device, const tp_value *graph, const char **refusals) {
    const tp_value *nodes = tp_get(graph, "nodes");
    (void)device;
    for (size_t at = 0; at < nodes->count; at++) {
        const char *operation = tp_variant(tp_get(&nodes->items[at], "operation"));
        refusals[at] = strcmp(operation, "Concat") ? "it only joins" : NULL;
    }
    return NULL;
}

/* The subgraph's one parameter, and then its one input. */
static tp_buffer *head;
static size_t head_count;

static tp_status join(const tp_launch *launch) {
    size_t tail_count = launch->request->inputs[0].layout.shape[0];
    memcpy(launch->outputs[0]->bytes, head->bytes, 4 * head_count);
    memcpy(launch->outputs[0]->bytes + 4 * head_count, launch->inputs[0]->bytes, 4 * tail_count);
    return NULL;
}

static tp_status prepare_subgraph(tp_device *device, const tp_subgraph *subgraph, tp_kernel **made) {
    const tp_value *nodes = tp_get(subgraph->graph, "nodes");
    const tp_value *last = &nodes->items[nodes->count - 1];
    const tp_value *first = &tp_get(last, "inputs")->items[0];
    const tp_value *fact = &tp_get(subgraph->graph, "values")->items[first->integer];
    (void)device;
    head = subgraph->parameters[0];
    head_count = tp_get(fact, "dims")->items[0].integer;
    *made = calloc(1, sizeof **made);
    (*made)->run = join;
    return NULL;
}
#endif

#ifdef UNDEFINED
void absent_function(void);
#endif

#ifndef NO_ENTRY
const tp_plugin *tensorport_plugin(const tp_host *host) {
    static struct {
        tp_plugin known;
        void *later[4];
    } table;
    /* A host that reads beyond the table's size calls these bytes. */
    memset(&table, 0xab, sizeof table);
    size_t size = sizeof table.known;
#ifdef LONGER
    size = sizeof table;
#endif
#ifdef ENDS_BEFORE
    size = offsetof(tp_plugin, ENDS_BEFORE);
#endif
    memcpy(&table.known, example(host), size < sizeof table.known ? size : sizeof table.known);
    table.known.size = size;
    table.known.name = TEXT(NAME);
#ifdef MAJOR
    table.known.major = MAJOR;
#endif
#ifdef MINOR
    table.known.minor = MINOR;
#endif
#ifdef HALF_A_GROUP
    memset(&table.known.read_start, 0xab, sizeof table.known.read_start);
#endif
#ifdef JOINS
    table.known.claim = claim;
    table.known.prepare_subgraph = prepare_subgraph;
#endif
#ifdef UNDEFINED
    absent_function();
#endif
#ifdef REFUSES
    return NULL;
#endif
    return TP_HAS(host, wake) ? &table.known : NULL;
}
#endif
