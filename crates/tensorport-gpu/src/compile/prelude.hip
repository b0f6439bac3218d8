// The hardware's conversions, with no header.
__device__ inline float widen_f16(unsigned bits) {
    return (float)__builtin_bit_cast(_Float16, (unsigned short)bits);
}

__device__ inline unsigned narrow_f16(float value) {
    return __builtin_bit_cast(unsigned short, (_Float16)value);
}

// Adds the products of four signed bytes to a sum.
__device__ inline unsigned dot_bytes(unsigned a, unsigned b, unsigned sum) {
#if defined(__GFX11__) || defined(__GFX12__)
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#elif defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) \
    || defined(__gfx950__) || defined(__gfx1030__) || defined(__gfx1031__) || defined(__gfx1032__)
    return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
    for (int bit = 0; bit < 32; bit += 8) sum += (signed char)(a >> bit) * (signed char)(b >> bit);
    return sum;
#endif
}

// Each byte of `picks` names one of eight bytes.
__device__ inline unsigned pick_bytes(unsigned low, unsigned high, unsigned picks) {
    return __builtin_amdgcn_perm(high, low, picks);
}
