/* The inner loops of portable.c with NEON, which every aarch64 processor has. */
#ifndef GRAPHSPAN_NEON_H
#define GRAPHSPAN_NEON_H

#include "narrow.h"

#include <arm_neon.h>

INLINE float32x4_t load_floats(const char *data, enum element type, int64_t index) {
    if (type == FLOAT32) return vld1q_f32((const float *)data + index);
    uint16x4_t halves = vld1_u16((const uint16_t *)data + index);
    return type == FLOAT16 ? vcvt_f32_f16(vreinterpret_f16_u16(halves))
                           : vreinterpretq_f32_u32(vshll_n_u16(halves, 16));
}

INLINE float dot_in_lanes(const float *x, const char *weights, enum element type, int64_t count) {
    float32x4_t sums[LANES / 4] = {0};
    for (int64_t k = 0; k < count; k += LANES)
        for (int i = 0; i < LANES / 4; i++)
            sums[i] = vfmaq_f32(sums[i], vld1q_f32(x + k + 4 * i),
                                load_floats(weights, type, k + 4 * i));
    return vaddvq_f32((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

INLINE int32_t dot_with_codes(const struct group *group, const uint8_t *codes, enum element type) {
    if (type == UINT4) {
        uint8x16_t both = vld1q_u8(codes);
        int8x16_t low = vreinterpretq_s8_u8(both & 15), high = vreinterpretq_s8_u8(both >> 4);
        int8x16_t even = vld1q_s8(group->narrow), odd = vld1q_s8(group->narrow + GROUP / 2);
        int16x8_t first = vmlal_high_s8(vmull_s8(vget_low_s8(low), vget_low_s8(even)), low, even);
        int16x8_t second = vmlal_high_s8(vmull_s8(vget_low_s8(high), vget_low_s8(odd)), high, odd);
        return vaddlvq_s16(first + second);
    }
    int32x4_t sums[2] = {0};
    for (int k = 0; k < GROUP; k += 8) {
        int16x8_t own = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(codes + k)));
        int16x8_t values = vld1q_s16(group->wide + k);
        sums[0] = vmlal_s16(sums[0], vget_low_s16(own), vget_low_s16(values));
        sums[1] = vmlal_high_s16(sums[1], own, values);
    }
    return vaddvq_s32(sums[0] + sums[1]);
}

#endif
