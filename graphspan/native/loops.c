/* The inner loops that NumPy does not offer: copies, selections, casts and totals. */
#include "core.h"

#include <stddef.h>
#include <string.h>

/* The instruction set is chosen when the library is loaded. NEON is always there on aarch64. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define FOR_THIS_PROCESSOR __attribute__((target_clones("avx2", "default")))
#else
#define FOR_THIS_PROCESSOR
#endif

#define LOOP(name)                                                                      \
    FOR_THIS_PROCESSOR static int name(void *context, char *const *operands,            \
                                       const int64_t *lengths, const int64_t *strides,  \
                                       void *auxiliary)

/* The first branch is the same loop, in a form that the compiler can vectorise. */
#define UNARY(name, From, To, result)                                     \
    LOOP(name) {                                                          \
        const char *in = operands[0];                                     \
        char *out = operands[1];                                          \
        const int64_t n = lengths[0], from = strides[0], to = strides[1]; \
        if (from == sizeof(From) && to == sizeof(To))                     \
            for (int64_t i = 0; i < n; i++) {                             \
                From x = ((const From *)in)[i];                           \
                ((To *)out)[i] = result;                                  \
            }                                                             \
        else                                                              \
            for (int64_t i = 0; i < n; i++) {                             \
                From x = *(const From *)(in + i * from);                  \
                *(To *)(out + i * to) = result;                           \
            }                                                             \
        return 0;                                                         \
    }

#define MOVES(size, Type)                                                                   \
    UNARY(copy_##size, Type, Type, x)                                                       \
    LOOP(where_##size) {                                                                    \
        const char *test = operands[0], *yes = operands[1], *no = operands[2];              \
        char *out = operands[3];                                                            \
        const int64_t n = lengths[0], a = strides[0], b = strides[1], c = strides[2],       \
                      d = strides[3];                                                       \
        for (int64_t i = 0; i < n; i++) {                                                   \
            Type both[] = {*(const Type *)(no + i * c), *(const Type *)(yes + i * b)};      \
            *(Type *)(out + i * d) = both[test[i * a] != 0];                                \
        }                                                                                   \
        return 0;                                                                           \
    }

typedef struct {
    uint64_t halves[2];
} pair;

MOVES(1, uint8_t)
MOVES(2, uint16_t)
MOVES(4, uint32_t)
MOVES(8, uint64_t)
MOVES(16, pair)

#define CASTS(name, From, value)                              \
    UNARY(name##_bool, From, uint8_t, x != 0)                 \
    UNARY(name##_int32, From, int32_t, (int32_t)(value))      \
    UNARY(name##_int64, From, int64_t, (int64_t)(value))      \
    UNARY(name##_float32, From, float, (float)(value))        \
    UNARY(name##_float64, From, double, (double)(value))

/* C leaves it open what a float that does not fit becomes, so those are left to NumPy. */
#define INTEGER_CASTS(name, From, value)                      \
    CASTS(name, From, value)                                  \
    UNARY(name##_int8, From, int8_t, (int8_t)(value))         \
    UNARY(name##_uint8, From, uint8_t, (uint8_t)(value))

INTEGER_CASTS(cast_bool, uint8_t, x != 0)
INTEGER_CASTS(cast_int8, int8_t, x)
INTEGER_CASTS(cast_uint8, uint8_t, x)
INTEGER_CASTS(cast_int32, int32_t, x)
INTEGER_CASTS(cast_int64, int64_t, x)
CASTS(cast_float32, float, x)
CASTS(cast_float64, double, x)

typedef struct {
    float real, imag;
} complex64;

typedef struct {
    double real, imag;
} complex128;

UNARY(cast_float32_complex64, float, complex64, ((complex64){x, 0}))
UNARY(cast_float64_complex128, double, complex128, ((complex128){x, 0}))
UNARY(cast_complex64_float32, complex64, float, x.real)
UNARY(cast_complex128_float64, complex128, double, x.real)
UNARY(cast_complex64_complex128, complex64, complex128, ((complex128){x.real, x.imag}))
UNARY(cast_complex128_complex64, complex128, complex64, ((complex64){x.real, x.imag}))
UNARY(imag_4, complex64, float, x.imag)
UNARY(imag_8, complex128, double, x.imag)

/* Two lanes of a total. The compiler would not vectorise a maximum that passes NaN on. */
typedef double doubles __attribute__((vector_size(16)));
typedef int64_t masks __attribute__((vector_size(16)));

static doubles chosen(masks test, doubles yes, doubles no) {
    return (doubles)((test & (masks)yes) | (~test & (masks)no));
}

/* The operands are the running results, the input, and the running results again. */
#define TOTAL(name, Type, joined)                                                \
    LOOP(name) {                                                                 \
        const char *in = operands[1];                                            \
        const int64_t n = lengths[0], stride = strides[1];                       \
        double *lanes = (double *)operands[0];                                   \
        int64_t i = 0;                                                           \
        if (stride == sizeof(Type)) {                                            \
            doubles own[LANES / 2];                                              \
            memcpy(own, lanes, sizeof own);                                      \
            for (; i + LANES <= n; i += LANES)                                   \
                for (int at = 0; at < LANES / 2; at++) {                         \
                    const Type *two = (const Type *)in + i + 2 * at;             \
                    doubles total = own[at], x = {two[0], two[1]};               \
                    own[at] = joined;                                            \
                }                                                                \
            memcpy(lanes, own, sizeof own);                                      \
        }                                                                        \
        for (; i < n; i++) {                                                     \
            doubles total = {lanes[i % LANES]};                                  \
            doubles x = {*(const Type *)(in + i * stride)};                      \
            lanes[i % LANES] = (joined)[0];                                      \
        }                                                                        \
        return 0;                                                                \
    }

#define TOTALS(name, Type)                                                       \
    TOTAL(total_add_##name, Type, total + x)                                     \
    TOTAL(total_maximum_##name, Type, chosen((x > total) | (x != x), x, total))  \
    TOTAL(total_minimum_##name, Type, chosen((x < total) | (x != x), x, total))

TOTALS(float32, float)
TOTALS(float64, double)

#define OFFER(function) if (!strcmp(name, #function)) return function;
#define OFFER_MOVES(size) OFFER(copy_##size) OFFER(where_##size)
#define OFFER_CASTS(from)                                                        \
    OFFER(from##_bool) OFFER(from##_int32) OFFER(from##_int64) OFFER(from##_float32) \
    OFFER(from##_float64)
#define OFFER_INTEGER_CASTS(from) OFFER_CASTS(from) OFFER(from##_int8) OFFER(from##_uint8)
#define OFFER_TOTALS(type) \
    OFFER(total_add_##type) OFFER(total_maximum_##type) OFFER(total_minimum_##type)

inner_loop gs_inner_loop(const char *name) {
    OFFER_MOVES(1) OFFER_MOVES(2) OFFER_MOVES(4) OFFER_MOVES(8) OFFER_MOVES(16)
    OFFER_INTEGER_CASTS(cast_bool) OFFER_INTEGER_CASTS(cast_int8) OFFER_INTEGER_CASTS(cast_uint8)
    OFFER_INTEGER_CASTS(cast_int32) OFFER_INTEGER_CASTS(cast_int64)
    OFFER_CASTS(cast_float32) OFFER_CASTS(cast_float64)
    OFFER(cast_float32_complex64) OFFER(cast_complex64_float32) OFFER(cast_complex64_complex128)
    OFFER(cast_float64_complex128) OFFER(cast_complex128_float64) OFFER(cast_complex128_complex64)
    OFFER(imag_4) OFFER(imag_8)
    OFFER_TOTALS(float32) OFFER_TOTALS(float64)
    return NULL;
}
