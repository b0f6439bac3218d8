/* One element of any dtype, held as its bits, and the scalar instructions on it. */

#include <math.h>
#include <tensorport.h>

static size_t width(tp_dtype dtype) {
    static const size_t BYTES[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
    return BYTES[dtype];
}

static bool is_float(tp_dtype dtype) { return dtype >= TP_F16; }
static bool is_half(tp_dtype dtype) { return dtype == TP_F16 || dtype == TP_BF16; }
static bool is_signed(tp_dtype dtype) { return dtype >= TP_I8 && dtype <= TP_I64; }
static uint64_t all_ones(tp_dtype dtype) { return UINT64_MAX >> (64 - 8 * width(dtype)); }

/* Keeps the low bits of an integer. */
static tp_scalar wrap(tp_dtype dtype, uint64_t bits) {
    return (tp_scalar){dtype, bits & (dtype == TP_BOOL ? 1 : all_ones(dtype))};
}

/* An integer as 64 bits, with its sign extended. */
static uint64_t extend(tp_scalar x) {
    uint64_t sign = is_signed(x.dtype) ? all_ones(x.dtype) / 2 + 1 : 0;
    return (x.bits ^ sign) - sign;
}

static bool is_negative(tp_scalar x) { return is_signed(x.dtype) && (int64_t)extend(x) < 0; }

typedef union { float value; uint32_t bits; } single_bits;
typedef union { double value; uint64_t bits; } double_bits;

static double to_double(tp_scalar x) {
    switch (x.dtype) {
    case TP_F64: return (double_bits){.bits = x.bits}.value;
    case TP_F32: return (single_bits){.bits = (uint32_t)x.bits}.value;
    case TP_BF16: return (single_bits){.bits = (uint32_t)x.bits << 16}.value;
    case TP_F16: {
        int exponent = x.bits >> 10 & 31, fraction = x.bits & 1023;
        double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                           : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                          : ldexp(fraction, -24);
        return x.bits >> 15 ? -magnitude : magnitude;
    }
    default: return is_signed(x.dtype) ? (double)(int64_t)extend(x) : (double)x.bits;
    }
}

/* Rounds to a float dtype, and to a half by way of f32. Ties go to even. */
static tp_scalar from_double(tp_dtype dtype, double value) {
    if (dtype == TP_F64) return (tp_scalar){dtype, (double_bits){value}.bits};
    uint32_t bits = (single_bits){(float)value}.bits;
    if (dtype == TP_F32) return (tp_scalar){dtype, bits};
    if (isnan(value)) return (tp_scalar){dtype, 0x7fff};
    if (dtype == TP_BF16) return (tp_scalar){dtype, (bits + 0x7fff + (bits >> 16 & 1)) >> 16};
    uint32_t sign = bits >> 16 & 0x8000;
    float magnitude = fabsf((float)value);
    if (magnitude >= 65520) return (tp_scalar){dtype, sign | 0x7c00};
    int exponent = magnitude < 0x1p-14 ? -14 : ilogbf(magnitude);
    uint32_t significand = (uint32_t)rintf(ldexpf(magnitude, 10 - exponent));
    return (tp_scalar){dtype, sign | (((uint32_t)(exponent + 14) << 10) + significand)};
}

/* Integers wrap, floats saturate to integers, and NaN gives 0. */
static tp_scalar cast(tp_scalar x, tp_dtype dtype) {
    if (x.dtype == dtype) return x;
    double value = to_double(x);
    if (dtype == TP_BOOL) return wrap(dtype, value != 0);
    if (!is_float(x.dtype)) {
        if (!is_float(dtype)) return wrap(dtype, extend(x));
        /* Going through a double would round a 64-bit integer twice. */
        float single = is_signed(x.dtype) ? (float)(int64_t)extend(x) : (float)x.bits;
        return from_double(dtype, dtype == TP_F64 ? value : single);
    }
    if (is_float(dtype)) return from_double(dtype, value);
    uint64_t highest = all_ones(dtype) >> is_signed(dtype);
    if (isnan(value)) return wrap(dtype, 0);
    if (value >= (double)highest) return wrap(dtype, highest);
    if (value <= (is_signed(dtype) ? -(double)highest - 1 : 0)) return wrap(dtype, ~highest);
    return wrap(dtype, value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value);
}

/* Each list of names is in the order of its enum. */
enum { NEG, ABS, NOT };
static const char *const UNARY[] = {
    "Neg", "Abs", "Not", "Floor", "Ceil", "Round", "Trunc", "Sqrt", "Exp", "Expm1",
    "Log", "Log1p", "Log2", "Log10", "Sin", "Cos", "Tanh", "Erf", NULL,
};

static tp_scalar unary(int op, tp_scalar x) {
    static double (*const FUNCTIONS[])(double) = {
        [NOT + 1] = floor, ceil, rint, trunc, sqrt, exp, expm1,
        log, log1p, log2, log10, sin, cos, tanh, erf,
    };
    if (op == NOT) return wrap(x.dtype, ~x.bits);
    if (!is_float(x.dtype)) return op == NEG || is_negative(x) ? wrap(x.dtype, -x.bits) : x;
    double value = to_double(x);
    return from_double(x.dtype, op == NEG ? -value : op == ABS ? fabs(value) : FUNCTIONS[op](value));
}

enum { EQ, NE, LT, LE };
static const char *const COMPARE[] = {"Eq", "Ne", "Lt", "Le", NULL};

static bool compare(int op, tp_scalar a, tp_scalar b) {
    bool is_real = is_float(a.dtype);
    bool equal = is_real ? to_double(a) == to_double(b) : a.bits == b.bits;
    bool less = is_real              ? to_double(a) < to_double(b)
                : is_signed(a.dtype) ? (int64_t)extend(a) < (int64_t)extend(b)
                                     : a.bits < b.bits;
    return op == EQ ? equal : op == NE ? !equal : op == LT ? less : less || equal;
}

enum { ADD, MUL, MAX, MIN, SUB, DIV, REM, POW, ATAN2, AND, OR, XOR, SHL, SHR };
static const char *const BINARY[] = {
    "Add", "Mul", "Max", "Min", "Sub", "Div", "Rem", "Pow", "Atan2", "And", "Or", "Xor", "Shl", "Shr",
    NULL,
};
static const char *const REDUCE[] = {"Sum", "Product", "Max", "Min", NULL};

static double float_binary(int op, double a, double b) {
    switch (op) {
    case ADD: return a + b;
    case MUL: return a * b;
    case MAX: return a < b || isnan(b) ? b : a;
    case MIN: return a > b || isnan(b) ? b : a;
    case SUB: return a - b;
    case DIV: return a / b;
    case REM: return fmod(a, b);
    case POW: return pow(a, b);
    default: return atan2(a, b);
    }
}

static uint64_t magnitude(tp_scalar x) { return is_negative(x) ? -extend(x) : x.bits; }

static uint64_t integer_power(tp_scalar base, tp_scalar exponent) {
    if (is_negative(exponent) && magnitude(base) != 1) return 0;
    uint64_t result = 1, square = base.bits;
    for (uint64_t rest = magnitude(exponent); rest; rest >>= 1, square *= square) {
        if (rest & 1) result *= square;
    }
    return result;
}

/* In unsigned arithmetic, which wraps where signed arithmetic would be undefined. */
static uint64_t integer_binary(int op, tp_scalar a, tp_scalar b) {
    uint64_t sign = is_negative(a) ? UINT64_MAX : 1, fill = is_negative(a) ? UINT64_MAX : 0;
    bool is_in_range = b.bits < 8 * width(a.dtype);
    switch (op) {
    case ADD: return a.bits + b.bits;
    case MUL: return a.bits * b.bits;
    case MAX: return compare(LT, a, b) ? b.bits : a.bits;
    case MIN: return compare(LT, b, a) ? b.bits : a.bits;
    case SUB: return a.bits - b.bits;
    case DIV: return b.bits ? magnitude(a) / magnitude(b) * (is_negative(b) ? -sign : sign) : 0;
    case REM: return b.bits ? magnitude(a) % magnitude(b) * sign : 0;
    case POW: return integer_power(a, b);
    case AND: return a.bits & b.bits;
    case OR: return a.bits | b.bits;
    case XOR: return a.bits ^ b.bits;
    case SHL: return is_in_range ? a.bits << b.bits : 0;
    default: return is_in_range ? ((extend(a) ^ fill) >> b.bits) ^ fill : fill;
    }
}

static tp_scalar binary(int op, tp_scalar a, tp_scalar b) {
    if (!is_float(a.dtype)) return wrap(a.dtype, integer_binary(op, a, b));
    return from_double(a.dtype, float_binary(op, to_double(a), to_double(b)));
}
