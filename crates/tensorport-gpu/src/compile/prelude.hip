// The hardware's conversions, with no header.
__device__ inline float widen_f16(unsigned bits) {
    return (float)__builtin_bit_cast(_Float16, (unsigned short)bits);
}

__device__ inline unsigned narrow_f16(float value) {
    return __builtin_bit_cast(unsigned short, (_Float16)value);
}
