/* What every translated kernel starts with. It includes nothing, so it needs no C library to build.
   The few functions of libm that a kernel calls are found in the process that loads it. */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;

#define INLINE static inline __attribute__((always_inline))
#define BITS(from, to, value) (((union { from a; to b; }){.a = (value)}).b)

/* Memory. Addresses take 48 bits. Above them a pointer carries the number of the region that it
   came from, counted from 1, so a stray index is caught even where it lands in another region. */

#define ADDRESS(pointer) ((pointer) & ((1ULL << 48) - 1))

enum { LOAD = 1, STORE = 2 };
/* `marks`, if any, has a byte for each of the region's, and gathers how that was accessed. */
typedef struct { u64 start, end; u8 *marks; } Region;
/* `site` is 0 until something goes wrong, and only the first fault is kept. */
typedef struct { u64 site, pointer; } Fault;
typedef struct { const Region *regions; u64 count; Fault *fault; } Memory;

INLINE int holds(Region region, u64 address, u64 width) {
    return address >= region.start && address + width <= region.end;
}

static void fail(const Memory *memory, u64 site, u64 pointer) {
    if (!memory->fault->site) *memory->fault = (Fault){site, pointer};
}

/* A pointer that was computed as an integer may lie in any region. */
static __attribute__((noinline)) int in_any_region(const Memory *memory, u64 pointer, u64 width, u64 site) {
    for (u64 n = 0; n < memory->count && pointer == ADDRESS(pointer); n++)
        if (holds(memory->regions[n], pointer, width)) return 1;
    fail(memory, site, pointer);
    return 0;
}

static __attribute__((noinline)) void mark(Region region, u64 address, u64 width, u8 access) {
    for (u64 n = 0; n < width; n++) region.marks[address - region.start + n] |= access;
}

INLINE int in_bounds(const Memory *memory, u64 pointer, u64 width, u8 access, u64 site) {
    u64 n = (pointer >> 48) - 1;
    if (n >= memory->count || !holds(memory->regions[n], ADDRESS(pointer), width))
        return in_any_region(memory, pointer, width, site);
    if (memory->regions[n].marks) mark(memory->regions[n], ADDRESS(pointer), width, access);
    return 1;
}

/* An address from a table belongs to the longest region that starts there. */
static u64 to_pointer(const Memory *memory, u64 address) {
    u64 pointer = address, end = 0;
    for (u64 n = 0; n < memory->count; n++)
        if (memory->regions[n].start == address && memory->regions[n].end > end)
            end = memory->regions[n].end, pointer = address | (n + 1) << 48;
    return pointer;
}

/* Floats narrower than 32 bits are kept as their bits, so that a copy changes none of them. One
   with 4 bits of exponent has no infinity, and like the other 8-bit float it saturates. */

INLINE float widen(u32 bits, int exponent_bits, int fraction_bits) {
    if (exponent_bits == 8) return BITS(u32, float, bits << 16);
    u32 width = exponent_bits + fraction_bits, size = bits & ((1u << width) - 1);
    u32 special = exponent_bits == 4 ? 0x7f : ((1u << exponent_bits) - 1) << fraction_bits;
    u32 bias = (1u << (exponent_bits - 1)) - 1;
    float value = BITS(u32, float, size << (23 - fraction_bits));
    value *= BITS(u32, float, (254 - bias) << 23);
    if (size >= special)
        value = size == special && exponent_bits != 4 ? __builtin_inff() : __builtin_nanf("");
    return bits >> width ? -value : value;
}

INLINE u32 narrow(float value, int exponent_bits, int fraction_bits) {
    u32 width = exponent_bits + fraction_bits, dropped = 23 - fraction_bits;
    u32 special = exponent_bits == 4 ? 0x7f : ((1u << exponent_bits) - 1) << fraction_bits;
    u32 largest = width == 7 ? special - 1 : special, bias = (1u << (exponent_bits - 1)) - 1;
    u32 sign = BITS(float, u32, value) >> 31, size = BITS(float, u32, value) & 0x7fffffff;
    if (size > 0x7f800000) return (1u << width) - 1;
    if (size < (128 - bias) << 23 && exponent_bits != 8) {
        /* Subnormal: adding a power of two whose last bit has the right weight rounds it. */
        u32 anchor = (128 - bias + dropped) << 23;
        size = BITS(float, u32, BITS(u32, float, size) + BITS(u32, float, anchor)) - anchor;
    } else {
        size -= (127 - bias) << 23;
        size = (size + (1u << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    }
    return sign << width | (size < largest ? size : largest);
}

/* A GPU's conversion saturates, and makes 0 of NaN. In C both would be undefined. */

INLINE s64 to_signed(double value, int bits) {
    s64 most = (s64)((1ULL << (bits - 1)) - 1);
    return value != value ? 0 : value >= most ? most : value <= -most - 1 ? -most - 1 : (s64)value;
}

INLINE u64 to_unsigned(double value, int bits) {
    u64 most = ~0ULL >> (64 - bits);
    return !(value > 0) ? 0 : value >= most ? most : (u64)value;
}
