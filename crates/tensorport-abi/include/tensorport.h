/* The C ABI of tensorport's plugins. A plugin needs this header alone, and links nothing of
 * tensorport's. It exports one function, tensorport_plugin, which gives a table: tp_plugin.
 *
 * Versions. A minor version only appends: fields to a struct that starts with `size`, and new ops,
 * dtypes and codes. The writer of such a struct sets `size` to its own sizeof, and the reader takes
 * whatever lies beyond as zero. So zero-initialise them, and use TP_HAS before reading a field that
 * is newer than 1.0. The other structs never change.
 *
 * Memory. Nobody frees what the other side allocated. Unless it says otherwise here, what the host
 * passes by pointer lasts for the call. What the plugin gives back by pointer, an error included,
 * must last until that thread next calls it. The library is never unloaded.
 *
 * Threads. Any function may be called from any thread, and from several at once. No exception,
 * panic or longjmp may leave one.
 *
 * Queues. A device is one queue: writes, launches and reads take effect in the order of their
 * calls. Unless the device is `synchronous`, they may return before they have. A buffer, a kernel
 * or a replay may be freed while queued work needs it, so the plugin defers the release. */

#ifndef TENSORPORT_H
#define TENSORPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TP_ABI_MAJOR 1
#define TP_ABI_MINOR 0

/* Whether the struct at `pointer`, which starts with its size, has `field`. */
#define TP_HAS(pointer, field) \
    ((size_t)((const char *)(&(pointer)->field + 1) - (const char *)(pointer)) <= (pointer)->size)

/* The plugin defines these as it likes, and the host only hands them back. A NULL buffer, kernel or
 * replay is none. */
typedef struct tp_device tp_device;
typedef struct tp_buffer tp_buffer;
typedef struct tp_kernel tp_kernel;
typedef struct tp_replay tp_replay;
typedef struct tp_event tp_event;

/* ---- Errors ---------------------------------------------------------------------------------- */

enum {
    TP_FAILED,             /* A driver reported a failure. An unknown code is taken for this. */
    TP_DECLINED,           /* From `prepare`: the runtime should find another way. */
    TP_UNAVAILABLE,        /* There is no such device. The message says what to install. */
    TP_BAD_OPTION,         /* The option `subject` is unknown, or its value is wrong. */
    TP_OUT_OF_MEMORY,      /* There is no room for `count` bytes. The runtime trims and retries. */
    TP_DEVICE_LOST,        /* The device is gone, and its buffers with it. */
    TP_INDEX_OUT_OF_RANGE, /* `index` lies outside an axis of `count`, which is 0 if unknown. */
};

typedef struct tp_error {
    uint32_t code;
    const char *message; /* UTF-8, as all text here is. It may be NULL. */
    const char *subject;
    int64_t index;
    size_t count;
} tp_error;

/* NULL is success. */
typedef const tp_error *tp_status;

/* ---- Values: ops, graphs and options --------------------------------------------------------- */

enum { TP_NULL, TP_BOOLEAN, TP_UNSIGNED, TP_NEGATIVE, TP_REAL, TP_TEXT, TP_LIST, TP_MAP };

/* A parsed JSON value. An op or a graph is the tree of its saved form. */
typedef struct tp_value {
    uint32_t kind;
    const char *key;              /* Its name, if it is an item of a map. */
    uint64_t integer;             /* 0 or 1, or a number. Cast a negative one to int64_t. */
    double real;
    const char *text;
    const struct tp_value *items; /* Those of a list or a map. */
    size_t count;
} tp_value;

/* The item of a map with this key, or NULL. */
static inline const tp_value *tp_get(const tp_value *map, const char *key) {
    for (size_t at = 0; map->kind == TP_MAP && at < map->count; at++) {
        if (strcmp(map->items[at].key, key) == 0) return &map->items[at];
    }
    return NULL;
}

/* One of several variants is its name alone, as "Copy", or a map from its name to its fields, as
 * {"Gather": {"axis": 1}}. This gives the name. */
static inline const char *tp_variant(const tp_value *value) {
    return value->kind == TP_MAP ? value->items[0].key : value->text;
}

/* The fields of a variant, or NULL if it has none. */
static inline const tp_value *tp_fields(const tp_value *value) {
    return value->kind == TP_MAP ? &value->items[0] : NULL;
}

/* ---- Devices --------------------------------------------------------------------------------- */

/* In a tp_value, a dtype is its name in lower case, such as "bf16". */
typedef uint32_t tp_dtype;
enum {
    TP_BOOL, /* One byte that is 0 or 1. */
    TP_U8, TP_U16, TP_U32, TP_U64,
    TP_I8, TP_I16, TP_I32, TP_I64,
    TP_F16, TP_BF16, TP_F32, TP_F64,
};

/* `auto` prefers the first two, and then the others in this order. */
enum { TP_ACCELERATOR, TP_DISCRETE_GPU, TP_INTEGRATED_GPU, TP_CPU, TP_SOFTWARE_GPU };

/* Every field but `size` may be zero. */
typedef struct tp_device_info {
    size_t size;
    const char *description;  /* The hardware's own name, for people. */
    const char *identity;     /* Its PCI address, as "0000:01:00.0". */
    uint32_t device_class;
    tp_dtype preferred_float; /* The float in which models run fastest, if not f32. */
    bool synchronous;         /* A launch has finished when it returns. */
    bool graphs_only;         /* It runs only subgraphs, so other ops go to the host whole. */
    uint64_t memory;          /* In bytes. No allocation may exceed it. */
    uint64_t emulated_dtypes; /* Bit `1 << dtype`: it computes in that one by way of others. */
    uint64_t host_dtypes;     /* Likewise: it stores and copies that one, and no more. */
    const tp_value *limits;   /* A map of numbers, for people. */
    const char *const *notes; /* What a user should know. The list ends with NULL. */
} tp_device_info;

/* A buffer whose dtype or length the plugin chose. With a NULL `buffer`, there is none. */
typedef struct tp_memory {
    tp_buffer *buffer;
    tp_dtype dtype;
    size_t count;
} tp_memory;

/* Keeps memory alive that is not the plugin's. The plugin calls `release(context)` exactly once,
 * when it has no more use for that memory, and also if it makes no buffer of it. */
typedef struct tp_owner {
    void *context;
    void (*release)(void *context);
} tp_owner;

/* DLPack's DLDevice. */
typedef struct tp_space {
    int32_t kind;
    int32_t index;
} tp_space;

/* ---- Kernels --------------------------------------------------------------------------------- */

/* Element [i, j, ...] lies at `offset + i * strides[0] + j * strides[1] + ...`, in elements. */
typedef struct tp_layout {
    size_t rank;
    const size_t *shape;
    const ptrdiff_t *strides; /* They may be zero or negative. */
    size_t offset;
} tp_layout;

typedef struct tp_operand {
    tp_dtype dtype;
    tp_layout layout;
} tp_operand;

/* An op on exact dtypes and layouts, already checked. No operand is empty. An output is dense,
 * unless the op updates it. A request and all that it points to last until its kernel is freed. */
typedef struct tp_request {
    size_t size;
    const tp_value *op;
    const tp_operand *inputs;
    size_t input_count;
    const tp_operand *outputs;
    size_t output_count;
} tp_request;

typedef struct tp_scalar {
    tp_dtype dtype;
    uint64_t bits; /* Padded with zeros. */
} tp_scalar;

/* One call of a kernel. No output is also an input or another output. */
typedef struct tp_launch {
    size_t size;
    tp_kernel *kernel;
    const tp_request *request; /* The one that the kernel was made for. */
    tp_buffer *const *inputs;  /* One for each of the request's. Several may be the same. */
    tp_buffer *const *outputs;
    const tp_scalar *scalars;
    size_t scalar_count;
    /* An index out of range sets the first u32 of this buffer to 1. On a synchronous device it is
     * NULL, and the launch returns TP_INDEX_OUT_OF_RANGE. */
    tp_buffer *status;
    tp_buffer *const *packed;  /* NULL, or for each input what `pack` made of it or NULL. */
    tp_buffer *const *scratch; /* What `scratch` asked for. With none, the kernel finds its own. */
    size_t scratch_count;
} tp_launch;

/* Some elements of an input, in its own buffer and in the packed one. The shapes are the same. */
typedef struct tp_region {
    tp_layout plain;
    tp_layout packed;
} tp_region;

/* Claimed nodes that are to be one kernel. */
typedef struct tp_subgraph {
    size_t size;
    const tp_value *graph;
    const tp_request *request; /* Its inputs and outputs, all dense, as its launches have them. */
    /* The elements of each "Parameter" node, in row-major order. These buffers last, and do not
     * change, until the kernel is freed. */
    tp_buffer *const *parameters;
    size_t parameter_count;
} tp_subgraph;

/* ---- The two tables -------------------------------------------------------------------------- */

enum { TP_LOG_ERROR = 1, TP_LOG_WARN, TP_LOG_INFO, TP_LOG_DEBUG };

/* What the host does for a plugin. It lasts as long as the process. */
typedef struct tp_host {
    size_t size;
    uint32_t major;
    uint32_t minor;
    /* A plugin logs in place of printing. `target` names a Rust module, and may be NULL. */
    void (*log)(uint32_t level, const char *target, const char *message);
    /* Has an event polled again. A token whose event is gone is ignored. */
    void (*wake)(uint64_t token);
} tp_host;

/* A family of devices. It and its texts last as long as the process. A function's results start out
 * as NULL, 0 or false. */
typedef struct tp_plugin {
    size_t size;
    uint32_t major; /* These three fields are the same in every major version. */
    uint32_t minor;
    void *context;
    const char *name;           /* Lowercase letters, digits, '-' and '_'. */
    const char *const *aliases; /* NULL, or other names in a list that ends with NULL. */
    int32_t rank;               /* Within a class, `auto` takes the highest. Ours are -100 to 100. */
    bool is_host;               /* It has only CPUs, and may run what other devices decline. */
    bool named_only;            /* `auto` and `gpu` neither probe nor choose it. */

    /* Every plugin has these ten. */

    /* Lists the devices, or returns TP_UNAVAILABLE. */
    tp_status (*probe)(void *context, const tp_device_info *const **devices, size_t *count);
    /* Opens one of them. `options` is a map of texts; refuse those that you do not know. */
    tp_status (*open)(void *context, size_t index, const tp_value *options, tp_device **device);
    /* Comes after everything that the device made has been freed. */
    void (*close)(tp_device *device);
    /* Makes room for `count` elements, at least one. Every device stores every dtype. */
    tp_status (*alloc)(tp_device *device, tp_dtype dtype, size_t count, tp_buffer **buffer);
    void (*buffer_free)(tp_device *device, tp_buffer *buffer);
    /* Queues a copy of `size` bytes to the start of a buffer. */
    tp_status (*write)(tp_device *device, tp_buffer *buffer, const void *bytes, size_t size);
    /* Waits for the queue, and copies out `size` bytes from element `start` on. */
    tp_status (*read)(tp_device *device, tp_buffer *buffer, size_t start, void *bytes, size_t size);
    /* Waits for the queue, and reports any failure of the device. */
    tp_status (*sync)(tp_device *device);
    /* Queues a kernel. */
    tp_status (*launch)(const tp_launch *launch);
    void (*kernel_free)(tp_kernel *kernel);

    /* The rest may be NULL. Functions that stand together count only if all of them are there. */

    /* Makes a kernel for one op, or returns TP_DECLINED, as it must for an op or a dtype that it
     * does not know. It is asked about each new shape, so slow work belongs in `compile`. */
    tp_status (*prepare)(tp_device *device, const tp_request *request, tp_kernel **kernel);

    /* Answers for each node of a graph whose dims are fixed. `refusals` starts with a reason for
     * each. Set one to NULL to claim that node, or to a better reason. */
    tp_status (*claim)(tp_device *device, const tp_value *graph, const char **refusals);
    tp_status (*prepare_subgraph)(tp_device *device, const tp_subgraph *subgraph,
                                  tp_kernel **kernel);

    /* Whether those two serve this device. If it is NULL, they serve all. */
    bool (*takes_subgraphs)(tp_device *device);

    /* Does now the slow work that the first launch would do. */
    tp_status (*compile)(tp_kernel *kernel);

    /* Queues a read, and gives an event for its end. */
    tp_status (*read_start)(tp_device *device, tp_buffer *buffer, size_t start, size_t size,
                            tp_event **event);
    /* Never blocks. It fills `bytes` and sets `is_done`, or else calls the host's `wake(token)`
     * when it should be called again. One thread polls at a time, and none after the end. */
    tp_status (*event_poll)(tp_event *event, uint64_t token, void *bytes, bool *is_done);
    void (*event_free)(tp_event *event);

    /* Records launches, without running them, to be queued again at the cost of one. It may give
     * none. Their kernels last until the replay is freed, and their buffers while it is used. */
    tp_status (*record)(tp_device *device, const tp_launch *const *launches, size_t count,
                        tp_replay **replay);
    tp_status (*replay)(tp_replay *replay);
    void (*replay_free)(tp_replay *replay);

    /* Gives the number of temporary buffers that a launch needs, and the bytes of each, in a list
     * that lasts as long as the kernel. They come from the runtime's pool, as u32. */
    size_t (*scratch)(tp_kernel *kernel, bool is_packed, const size_t **bytes);

    /* Names a form in which the kernel can read an input that never changes, or gives NULL. The
     * name lasts as long as the process, and kernels that give one name share one copy. */
    const char *(*packing)(tp_kernel *kernel, size_t input);
    /* Copies an input into that form, or gives none. The kernel must still work without it. */
    tp_status (*pack)(tp_kernel *kernel, size_t input, tp_buffer *buffer, tp_memory *packed);

    /* Says where `pack` puts each element, so that the runtime can free the original. A launch
     * that has the packed form must then not read that input's own buffer. */
    tp_status (*packed_regions)(tp_kernel *kernel, size_t input, const tp_region **regions,
                                size_t *count);

    /* Gives a buffer that reads part of a mapped file where it lies, or none. */
    tp_status (*map)(tp_device *device, tp_dtype dtype, const void *bytes, size_t size,
                     tp_owner owner, tp_memory *mapped);

    /* Describes an open device, if its options made it differ from what was probed. */
    tp_status (*describe)(tp_device *device, const tp_device_info **info);

    /* Whether an alias covers a device. If it is NULL, each covers all. */
    bool (*alias_covers)(void *context, const char *alias, const tp_device_info *info);

    /* Queues a copy of `count` elements between two of this plugin's devices, in the order of both
     * queues, and sets `is_queued`. Otherwise it goes through the host. `asked` is one of the two. */
    tp_status (*copy_peer)(tp_device *asked, tp_device *from, tp_buffer *source, size_t start,
                           size_t count, tp_device *to, tp_buffer *target, bool *is_queued);

    /* For DLPack: the memory that the device's buffers lie in, or false if it shares none. */
    bool (*space)(tp_device *device, tp_space *space);
    /* Where a buffer starts. */
    tp_status (*address)(tp_device *device, tp_buffer *buffer, uint64_t *address);
    /* Gives a buffer that ends with the `count` elements at `address`. */
    tp_status (*import_memory)(tp_device *device, tp_dtype dtype, uint64_t address, size_t count,
                               tp_owner owner, tp_memory *imported);
    /* The handle of its queue, such as a cudaStream_t, or false if it has none. */
    bool (*stream)(tp_device *device, uintptr_t *stream);
    /* Makes the queue's later work wait for what another library's stream has now. */
    tp_status (*wait_for)(tp_device *device, uintptr_t producer);
    /* Makes the later work of such a stream wait for what the queue has now. */
    tp_status (*signal)(tp_device *device, uintptr_t consumer);

    /* Whether `compile` has nothing left to do, so that a plan need start no thread for it. */
    bool (*is_compiled)(tp_kernel *kernel);
} tp_plugin;

#ifdef _WIN32
#define TP_EXPORT __declspec(dllexport)
#else
#define TP_EXPORT __attribute__((visibility("default")))
#endif

/* The one function that a plugin exports. It may be called more than once, and should touch no
 * hardware. It gives NULL if it cannot serve this host. */
TP_EXPORT const tp_plugin *tensorport_plugin(const tp_host *host);

#ifdef __cplusplus
}
#endif

#endif
