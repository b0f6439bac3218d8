// Before Volta there is no such qualifier. It only spares a copy of a parameter whose address is taken.
#if __CUDA_ARCH__ < 700
#undef __grid_constant__
#define __grid_constant__
#endif

// The hardware's conversions, with none of the toolkit's headers.
__device__ __forceinline__ float widen_f16(unsigned bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
    return value;
}

// Each of these takes the bits of two floats.
__device__ __forceinline__ unsigned narrow_two_f16(unsigned long long both) {
    float low = __uint_as_float(both), high = __uint_as_float(both >> 32);
    unsigned bits;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#else
    asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(bits) : "f"(low), "f"(high));
#endif
    return bits;
}

__device__ __forceinline__ unsigned narrow_two_bf16(unsigned long long both) {
#if __CUDA_ARCH__ >= 800
    float low = __uint_as_float(both), high = __uint_as_float(both >> 32);
    unsigned bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    auto narrow = [](unsigned x) {
        return (x & 0x7fffffffu) > 0x7f800000u ? 0x7fffu : (x + 0x7fffu + (x >> 16 & 1u)) >> 16;
    };
    return narrow(both) | narrow(both >> 32) << 16;
#endif
}

__device__ __forceinline__ unsigned narrow_f16(float value) {
    return narrow_two_f16(__float_as_uint(value));
}

__device__ __forceinline__ unsigned narrow_bf16(float value) {
    // In the high half it is an f32 already, so widening it again costs nothing.
    unsigned bits = narrow_two_bf16((unsigned long long)__float_as_uint(value) << 32);
    __builtin_assume((bits & 0xffffu) == 0);
    return bits >> 16;
}

// Adds the products of four signed bytes to a sum.
__device__ __forceinline__ unsigned dot_bytes(unsigned a, unsigned b, unsigned sum) {
#if __CUDA_ARCH__ >= 610
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
    for (int bit = 0; bit < 32; bit += 8) sum += (signed char)(a >> bit) * (signed char)(b >> bit);
#endif
    return sum;
}

// Each byte of `picks` names one of eight bytes. The instruction wants a nibble for each.
__device__ __forceinline__ unsigned pick_bytes(unsigned low, unsigned high, unsigned picks) {
    unsigned bytes;
    asm("{ .reg .b32 nibbles; prmt.b32 nibbles, %3, 0, 0x20; prmt.b32 %0, %1, %2, nibbles; }"
        : "=r"(bytes) : "r"(low), "r"(high), "r"(picks | picks >> 4));
    return bytes;
}
