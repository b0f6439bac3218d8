/* The six primitives, one element at a time. */

#include "scalar.h"
#include <stdlib.h>

enum { INPUT, SCALAR, CONSTANT, INDEX, UNARY_OP, BINARY_OP, COMPARE_OP, SELECT, CAST, BITCAST };
static const char *const STEPS[] = {
    "Input", "Scalar", "Constant", "Index", "Unary", "Binary", "Compare", "Select", "Cast", "Bitcast",
    NULL,
};

/* One instruction of a map's program. */
typedef struct step {
    int kind, op;
    tp_dtype dtype;
    uint64_t operands[3]; /* Earlier steps, or an input's or a scalar's number, or a constant. */
} step;

struct tp_buffer {
    tp_dtype dtype;
    _Alignas(8) char bytes[];
};

struct tp_kernel {
    tp_status (*run)(const tp_launch *launch);
    size_t axis; /* That of a gather or a scatter. */
    int combine; /* How a reduction or a scatter combines two values, or -1. */
    size_t step_count;
    step steps[];
};

static _Thread_local tp_error last_error;

static tp_status fail(tp_error error) {
    last_error = error;
    return &last_error;
}

static tp_status out_of_memory(size_t bytes) {
    return fail((tp_error){.code = TP_OUT_OF_MEMORY, .count = bytes});
}

/* An operand with its memory. */
typedef struct view {
    void *data;
    tp_dtype dtype;
    tp_layout layout;
} view;

static view input(const tp_launch *launch, size_t at) {
    tp_operand operand = launch->request->inputs[at];
    return (view){launch->inputs[at]->bytes, operand.dtype, operand.layout};
}

static view output(const tp_launch *launch) {
    tp_operand operand = launch->request->outputs[0];
    return (view){launch->outputs[0]->bytes, operand.dtype, operand.layout};
}

static size_t element_count(const view *x) {
    size_t count = 1;
    for (size_t axis = 0; axis < x->layout.rank; axis++) count *= x->layout.shape[axis];
    return count;
}

/* Where an element lies, from its number in row-major order. */
static size_t position(const view *x, size_t number) {
    size_t at = x->layout.offset;
    for (size_t axis = x->layout.rank; number && axis--; number /= x->layout.shape[axis]) {
        at += number % x->layout.shape[axis] * (size_t)x->layout.strides[axis];
    }
    return at;
}

static tp_scalar load(const view *x, size_t at) {
    switch (width(x->dtype)) {
    case 1: return (tp_scalar){x->dtype, ((uint8_t *)x->data)[at]};
    case 2: return (tp_scalar){x->dtype, ((uint16_t *)x->data)[at]};
    case 4: return (tp_scalar){x->dtype, ((uint32_t *)x->data)[at]};
    default: return (tp_scalar){x->dtype, ((uint64_t *)x->data)[at]};
    }
}

static void store(const view *x, size_t at, tp_scalar value) {
    uint64_t bits = cast(value, x->dtype).bits;
    switch (width(x->dtype)) {
    case 1: ((uint8_t *)x->data)[at] = (uint8_t)bits; break;
    case 2: ((uint16_t *)x->data)[at] = (uint16_t)bits; break;
    case 4: ((uint32_t *)x->data)[at] = (uint32_t)bits; break;
    default: ((uint64_t *)x->data)[at] = bits;
    }
}

static tp_scalar element(const view *x, size_t number) { return load(x, position(x, number)); }

static tp_scalar evaluate(const tp_launch *launch, const step *it, const tp_scalar *values,
                          size_t number) {
    uint64_t a = it->operands[0], b = it->operands[1], c = it->operands[2];
    switch (it->kind) {
    case INPUT: {
        view source = input(launch, a);
        return element(&source, number);
    }
    case SCALAR: return launch->scalars[a];
    case CONSTANT: return wrap(it->dtype, a);
    case INDEX: return wrap(it->dtype, number);
    case UNARY_OP: return unary(it->op, values[a]);
    case BINARY_OP: return binary(it->op, values[a], values[b]);
    case COMPARE_OP: return wrap(TP_BOOL, compare(it->op, values[a], values[b]));
    case SELECT: return values[values[a].bits ? b : c];
    case CAST: return cast(values[a], it->dtype);
    default: return wrap(it->dtype, values[a].bits);
    }
}

static tp_status map(const tp_launch *launch) {
    const tp_kernel *kernel = launch->kernel;
    view target = output(launch);
    tp_scalar *values = calloc(kernel->step_count, sizeof *values);
    if (!values) return out_of_memory(kernel->step_count * sizeof *values);
    for (size_t number = 0, count = element_count(&target); number < count; number++) {
        for (size_t at = 0; at < kernel->step_count; at++) {
            values[at] = evaluate(launch, &kernel->steps[at], values, number);
        }
        store(&target, number, values[kernel->step_count - 1]);
    }
    free(values);
    return NULL;
}

static tp_status copy(const tp_launch *launch) {
    view source = input(launch, 0), target = output(launch);
    for (size_t number = 0, count = element_count(&target); number < count; number++) {
        store(&target, position(&target, number), element(&source, number));
    }
    return NULL;
}

static tp_status reduce(const tp_launch *launch) {
    view source = input(launch, 0), target = output(launch);
    size_t rows = element_count(&target), length = element_count(&source) / rows;
    /* f64 keeps a long sum accurate. */
    tp_dtype wide = is_float(source.dtype) ? TP_F64 : source.dtype;
    for (size_t row = 0; row < rows; row++) {
        tp_scalar total = cast(element(&source, row * length), wide);
        for (size_t at = 1; at < length; at++) {
            tp_scalar next = cast(element(&source, row * length + at), wide);
            total = binary(launch->kernel->combine, total, next);
        }
        store(&target, row, total);
    }
    return NULL;
}

/* The sum over k of a row of `lhs` that starts at `i`, times a column of `rhs` that starts at `j`. */
static tp_scalar dot(const view *lhs, size_t i, const view *rhs, size_t j) {
    size_t last = lhs->layout.rank - 1, k = lhs->layout.shape[last];
    size_t di = (size_t)lhs->layout.strides[last], dj = (size_t)rhs->layout.strides[last - 1];
    double real = 0;
    uint64_t integer = 0;
    if (lhs->dtype == TP_F32) { /* Where models spend their time. */
        const single_bits *a = lhs->data, *b = rhs->data;
        for (; k--; i += di, j += dj) real += (double)a[i].value * b[j].value;
    } else if (is_float(lhs->dtype)) {
        for (; k--; i += di, j += dj) real += to_double(load(lhs, i)) * to_double(load(rhs, j));
    } else {
        for (; k--; i += di, j += dj) integer += load(lhs, i).bits * load(rhs, j).bits;
    }
    return is_float(lhs->dtype) ? from_double(TP_F64, real) : wrap(lhs->dtype, integer);
}

static tp_status matmul(const tp_launch *launch) {
    view lhs = input(launch, 0), rhs = input(launch, 1), target = output(launch);
    size_t last = target.layout.rank - 1;
    size_t m = target.layout.shape[last - 1], n = target.layout.shape[last];
    size_t k = lhs.layout.shape[last];
    for (size_t number = 0, count = element_count(&target); number < count; number++) {
        size_t row = position(&lhs, number / n * k);
        size_t column = position(&rhs, number / (m * n) * k * n + number % n);
        store(&target, number, dot(&lhs, row, &rhs, column));
    }
    return NULL;
}

/* Finds the place in `indexed` that one of the launch's indices points at. */
static tp_status follow(const tp_launch *launch, const view *indexed, size_t number, size_t *at) {
    view indices = input(launch, 1);
    size_t size = indexed->layout.shape[launch->kernel->axis];
    uint64_t index = extend(element(&indices, number));
    if (index >= size) {
        return fail((tp_error){TP_INDEX_OUT_OF_RANGE, .index = (int64_t)index, .count = size});
    }
    *at = indexed->layout.offset;
    for (size_t axis = indices.layout.rank; axis--; number /= indices.layout.shape[axis]) {
        size_t place = axis == launch->kernel->axis ? index : number % indices.layout.shape[axis];
        *at += place * (size_t)indexed->layout.strides[axis];
    }
    return NULL;
}

static tp_status gather(const tp_launch *launch) {
    view source = input(launch, 0), target = output(launch);
    for (size_t number = 0, count = element_count(&target), at; number < count; number++) {
        tp_status error = follow(launch, &source, number, &at);
        if (error) return error;
        store(&target, number, load(&source, at));
    }
    return NULL;
}

/* Three passes: fetch the values that are named, update them, and store them. So a bad index
 * changes nothing, and halves accumulate in f32. */
static tp_status scatter(const tp_launch *launch) {
    view source = input(launch, 0), target = output(launch);
    int op = launch->kernel->combine;
    tp_dtype wide = op >= 0 && is_half(target.dtype) ? TP_F32 : target.dtype;
    size_t count = element_count(&source), size = element_count(&target), at;
    tp_scalar *totals = calloc(size, sizeof *totals);
    if (!totals) return out_of_memory(size * sizeof *totals);
    tp_status error = NULL;
    for (int pass = 0; pass < 3 && !error; pass++) {
        for (size_t number = 0; number < count; number++) {
            if ((error = follow(launch, &target, number, &at))) break;
            tp_scalar *total = &totals[at - target.layout.offset];
            tp_scalar value = cast(element(&source, number), wide);
            if (pass == 0) *total = cast(load(&target, at), wide);
            if (pass == 1) *total = op < 0 ? value : binary(op, *total, value);
            if (pass == 2) store(&target, at, *total);
        }
    }
    free(totals);
    return error;
}
