/* `plain-c`: a plugin in C11 that runs the six primitives on the CPU, and so runs every model.
 *
 *     cc -O2 -shared -fPIC -I ../../include plugin.c -lm -o libplain_c.so
 *     tensorport check --plugin ./libplain_c.so --device plain-c */

#include "kernels.h"

static tp_status probe(void *context, const tp_device_info *const **devices, size_t *count) {
    static const tp_device_info CPU = {
        .size = sizeof CPU,
        .description = "plain loops in C",
        .device_class = TP_CPU,
        .synchronous = true,
        .emulated_dtypes = 1 << TP_F16 | 1 << TP_BF16,
    };
    static const tp_device_info *const ALL[] = {&CPU};
    (void)context;
    *devices = ALL;
    *count = 1;
    return NULL;
}

/* The device has no state, so its handle stays NULL. */
static tp_status open_device(void *context, size_t index, const tp_value *options,
                             tp_device **device) {
    (void)context, (void)index, (void)device;
    if (options->count == 0) return NULL;
    return fail((tp_error){TP_BAD_OPTION, "this device has none", .subject = options->items[0].key});
}

static void close_device(tp_device *device) { (void)device; }

static tp_status sync_device(tp_device *device) {
    (void)device;
    return NULL;
}

static tp_status alloc(tp_device *device, tp_dtype dtype, size_t count, tp_buffer **buffer) {
    (void)device;
    if (dtype > TP_F64) return fail((tp_error){TP_FAILED, .message = "the dtype is newer than it"});
    if (count > (SIZE_MAX - sizeof **buffer) / width(dtype)) return out_of_memory(SIZE_MAX);
    *buffer = malloc(sizeof **buffer + count * width(dtype));
    if (!*buffer) return out_of_memory(count * width(dtype));
    (*buffer)->dtype = dtype;
    return NULL;
}

static void buffer_free(tp_device *device, tp_buffer *buffer) {
    (void)device;
    free(buffer);
}

static tp_status write_buffer(tp_device *device, tp_buffer *buffer, const void *bytes, size_t size) {
    (void)device;
    memcpy(buffer->bytes, bytes, size);
    return NULL;
}

static tp_status read_buffer(tp_device *device, tp_buffer *buffer, size_t start, void *bytes,
                             size_t size) {
    (void)device;
    memcpy(bytes, buffer->bytes + start * width(buffer->dtype), size);
    return NULL;
}

/* The place of a variant's name in a list that ends with NULL, or -1. */
static int find(const tp_value *value, const char *const *names) {
    for (int at = 0; value->kind != TP_NULL && names[at]; at++) {
        if (strcmp(names[at], tp_variant(value)) == 0) return at;
    }
    return -1;
}

/* Reads a step and its dtype, such as [{"Binary": ["Add", 0, 1]}, "f32"]. The kinds of steps and
 * their functions are frozen, so only the dtype can be unknown. */
static bool read_step(const tp_value *pair, step *it) {
    static const char *const DTYPES[] = {
        "bool", "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64",
        NULL,
    };
    static const char *const *const FUNCTIONS[BITCAST + 1] = {
        [UNARY_OP] = UNARY, [BINARY_OP] = BINARY, [COMPARE_OP] = COMPARE,
    };
    const tp_value *fields = tp_fields(&pair->items[0]);
    int dtype = find(&pair->items[1], DTYPES);
    *it = (step){.kind = find(&pair->items[0], STEPS), .dtype = (tp_dtype)dtype};
    if (it->kind == CONSTANT) {
        it->operands[0] = tp_get(fields, "bits")->integer;
    } else if (fields && fields->kind == TP_LIST) {
        const tp_value *next = fields->items, *end = next + fields->count;
        if (FUNCTIONS[it->kind]) it->op = find(next++, FUNCTIONS[it->kind]);
        for (uint64_t *operand = it->operands; next < end; next++) *operand++ = next->integer;
    } else if (fields) {
        it->operands[0] = fields->integer;
    }
    return dtype >= 0;
}

static tp_status prepare(tp_device *device, const tp_request *request, tp_kernel **made) {
    static const tp_error DECLINED = {TP_DECLINED, .message = "it runs only the primitives"};
    enum { MAP, COPY, REDUCTION, MATMUL, GATHER, SCATTER };
    static const char *const OPS[] = {"Map", "Copy", "Reduce", "MatMul", "Gather", "Scatter", NULL};
    static tp_status (*const RUN[])(const tp_launch *) = {map, copy, reduce, matmul, gather, scatter};
    (void)device;
    int op = find(request->op, OPS);
    if (op < 0) return &DECLINED;

    const tp_value *fields = tp_fields(request->op);
    size_t step_count = op == MAP ? fields->count : 0;
    size_t size = sizeof(tp_kernel) + step_count * sizeof(step);
    tp_kernel *kernel = malloc(size);
    if (!kernel) return out_of_memory(size);
    *kernel = (tp_kernel){.run = RUN[op], .step_count = step_count};
    if (op == REDUCTION) kernel->combine = find(tp_get(fields, "op"), REDUCE);
    if (op == SCATTER) kernel->combine = find(tp_get(fields, "combine"), REDUCE);
    if (op == GATHER || op == SCATTER) kernel->axis = tp_get(fields, "axis")->integer;
    for (size_t at = 0; at < step_count; at++) {
        if (!read_step(&fields->items[at], &kernel->steps[at])) {
            free(kernel);
            return &DECLINED;
        }
    }
    *made = kernel;
    return NULL;
}

static tp_status launch(const tp_launch *launch) { return launch->kernel->run(launch); }

static void kernel_free(tp_kernel *kernel) { free(kernel); }

const tp_plugin *tensorport_plugin(const tp_host *host) {
    static const tp_plugin TABLE = {
        .size = sizeof TABLE,
        .major = TP_ABI_MAJOR,
        .minor = TP_ABI_MINOR,
        .name = "plain-c",
        .rank = -1000, /* `auto` takes any other CPU first. */
        .probe = probe,
        .open = open_device,
        .close = close_device,
        .alloc = alloc,
        .buffer_free = buffer_free,
        .write = write_buffer,
        .read = read_buffer,
        .sync = sync_device,
        .launch = launch,
        .kernel_free = kernel_free,
        .prepare = prepare,
    };
    (void)host;
    return &TABLE;
}
