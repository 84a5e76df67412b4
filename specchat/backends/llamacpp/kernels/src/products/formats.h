// How each type of weight is unpacked.
//
// A panel is `ROWS` rows of a matrix, interleaved so that a vector holds the same field of `LANES`
// rows: a field at byte n of a file's block lies at byte n * ROWS of the panel's block, once for
// each row. No value changes, and a product needs no sums across lanes.
//
// A quantised weight is `scale * (code - BIAS) + offset`, where `SPAN` weights in a row share the
// scale and the offset. In the K types, a scale is the block's `unit` times the span's `factor`.
// A format object is a view of one block of one side of a panel.
#pragma once

#include <array>

#include "ggml.h"
#include "vector.h"

// A panel is two vectors tall, so that each broadcast input serves twice.
constexpr int SIDES = 2, ROWS = SIDES * LANES;

// `count` fields in a row, of `bytes` each.
struct Fields {
    int bytes, count;
};
using Layout = std::array<Fields, 3>;

// Four codes to a lane, from bits `shift` and up of each byte, moved to bits `to` and up.
template <class Word>
INLINE Word bits(Word words, int shift, int count, int to = 0) {
    const uint32_t mask = ((1u << count) - 1) * 0x01010101u << to;
    return (shift >= to ? words >> (shift - to) : words << (to - shift)) & mask;
}

INLINE Words nibbles_of(Words bytes, bool high) {
    return high ? high_nibbles(bytes) : bits(bytes, 0, 4);
}

struct Block {
    static constexpr int COLUMNS = 32, SPAN = 32;
    static constexpr int SPANS_UNROLLED = 1;  // Enough to make most shifts constant.
    static constexpr bool QUANTISED = true, HAS_OFFSET = false, HAS_FACTORS = false,
                          REGROUPED = false;
    using Dots = Narrow;

    const uint8_t *block;
    int side;

    INLINE Block(const uint8_t *start, int which_side) : block(start), side(which_side) {}
    INLINE const uint8_t *field(size_t at, int bytes) const {
        return block + at * ROWS + side * LANES * bytes;
    }
    INLINE Words words(size_t at) const { return load<Words>(field(at, 4)); }
    INLINE Floats halves(size_t at) const { return load_halves(field(at, 2)); }
    // Of 16 bytes whose low nibbles come before their high ones.
    INLINE Words nibbles(size_t at, int column) const {
        return nibbles_of(words(at + column % 16), column / 16);
    }
    INLINE Floats scale(size_t) const { return halves(0); }
};

struct Q4_0 : Block {
    using Block::Block;
    static constexpr ggml::Type TYPE = ggml::Type::Q4_0;
    static constexpr Layout LAYOUT{{{2, 1}, {4, 4}}};
    static constexpr int BIAS = 8;
    INLINE Words codes(size_t, int column) const { return nibbles(2, column); }
};

struct Q4_1 : Block {
    using Block::Block;
    static constexpr ggml::Type TYPE = ggml::Type::Q4_1;
    static constexpr Layout LAYOUT{{{2, 2}, {4, 4}}};
    static constexpr int BIAS = 0;
    static constexpr bool HAS_OFFSET = true;
    INLINE Words codes(size_t, int column) const { return nibbles(4, column); }
    INLINE Floats offset() const { return halves(2); }
};

// Five-bit codes are centred, which keeps AVX2's sums within 16 bits.
struct FiveBits : Block {
    using Block::Block;
    static constexpr int BIAS = 16;
    // A word of fifth bits, in the order of the columns, stands before the nibbles.
    INLINE Words five_bits(size_t at, int column) const {
        const Words first_bytes =
            repeated(Table{0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12});
        const Words spread = pick_bytes(words(at) >> column, first_bytes) & 0x08040201u;
        return nibbles(at + 4, column) | bits(spread + 0x0F0F0F0Fu, 4, 1, 4);  // A set bit carries.
    }
};

struct Q5_0 : FiveBits {
    using FiveBits::FiveBits;
    static constexpr ggml::Type TYPE = ggml::Type::Q5_0;
    static constexpr Layout LAYOUT{{{2, 1}, {4, 5}}};
    INLINE Words codes(size_t, int column) const { return five_bits(2, column); }
};

struct Q5_1 : FiveBits {
    using FiveBits::FiveBits;
    static constexpr ggml::Type TYPE = ggml::Type::Q5_1;
    static constexpr Layout LAYOUT{{{2, 2}, {4, 5}}};
    static constexpr bool HAS_OFFSET = true;
    INLINE Words codes(size_t, int column) const { return five_bits(4, column); }
    INLINE Floats offset() const { return halves(2) + halves(0) * float(BIAS); }
};

struct EightBits : Block {
    using Block::Block;
    using Dots = Full;
    static constexpr int BIAS = Full::BIAS;
    static INLINE Words biased(Words bytes) { return bytes ^ (BIAS * 0x01010101u); }
    // The uneven levels of the IQ4 types.
    static INLINE Words levels(Words indices) {
        const Table table{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
        return pick_bytes(biased(repeated(table)), indices);
    }
};

struct Q8_0 : EightBits {
    using EightBits::EightBits;
    static constexpr ggml::Type TYPE = ggml::Type::Q8_0;
    static constexpr Layout LAYOUT{{{2, 1}, {4, 8}}};
    INLINE Words codes(size_t, int column) const { return biased(words(2 + column)); }
};

struct IQ4_NL : EightBits {
    using EightBits::EightBits;
    static constexpr ggml::Type TYPE = ggml::Type::IQ4_NL;
    static constexpr Layout LAYOUT{{{2, 1}, {4, 4}}};
    INLINE Words codes(size_t, int column) const { return levels(nibbles(2, column)); }
};

struct IQ4_XS : EightBits {
    using EightBits::EightBits;
    static constexpr ggml::Type TYPE = ggml::Type::IQ4_XS;
    static constexpr Layout LAYOUT{{{2, 2}, {4, 33}}};
    static constexpr int COLUMNS = 256;
    INLINE Words codes(size_t span, int column) const {
        return levels(nibbles(8 + 16 * span, column));
    }
    INLINE Floats scale(size_t span) const {
        const Words low = words(4) >> int(4 * span) & 15,
                    high = load_shorts(field(2, 2)) >> int(2 * span) & 3;
        return halves(0) * to_floats(Ints(low | high << 4) - 32);
    }
};

// The codes are twice the values of a four-bit float, and the scale is half a power of two.
struct MXFP4 : Block {
    using Block::Block;
    static constexpr ggml::Type TYPE = ggml::Type::MXFP4;
    static constexpr Layout LAYOUT{{{1, 1}, {4, 4}}};
    static constexpr int BIAS = 12;
    INLINE Words codes(size_t, int column) const {
        const Table table{12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
        return pick_bytes(repeated(table), nibbles(1, column));
    }
    INLINE Floats scale(size_t) const {
        const Ints exponent = load_bytes(field(0, 1));
        return Floats(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
    }
};

// Q4_K and Q5_K give each span a six-bit factor for its scale, and another for its offset.
template <int CENTRE>
struct SixBitFactors : Block {
    static constexpr int COLUMNS = 256, SPANS_UNROLLED = 2, BIAS = CENTRE;
    static constexpr bool HAS_OFFSET = true, HAS_FACTORS = true;

    Ints factors[8];

    INLINE SixBitFactors(const uint8_t *start, int which_side) : Block(start, which_side) {
        UNROLLED_FOR (int span = 0; span < 8; span++)
            factors[span] = Dots::factor(Ints(six_bits(0, span) >> span % 4 * 8 & 63));
    }
    // The word that has this span's factor, in the low bits of one of its bytes. The first four are
    // whole in the file. The last four keep their top bits above those.
    INLINE Words six_bits(int of_offset, int span) const {
        const Words four = words(4 + 4 * of_offset);
        return span < 4 ? four : bits(words(12), 4 * of_offset, 4) | bits(four, 6, 2, 4);
    }
    // The factors of this span and of the next but one, as the halves of a lane.
    INLINE Words pair(int of_offset, int span) const {
        return six_bits(of_offset, span) >> span % 2 * 8 & 0x003F003Fu;
    }
    INLINE Floats unit() const { return halves(0); }
    INLINE Floats offset_unit() const { return -halves(2); }
    INLINE Ints factor(size_t span) const { return factors[span]; }
    // Two spans share 32 bytes.
    INLINE Words low_bits(size_t at, size_t span, int column) const {
        return nibbles_of(words(at + span / 2 * 32 + column), span % 2);
    }
};

struct Q4_K : SixBitFactors<0> {
    using SixBitFactors::SixBitFactors;
    static constexpr ggml::Type TYPE = ggml::Type::Q4_K;
    static constexpr Layout LAYOUT{{{2, 2}, {4, 35}}};
    INLINE Words codes(size_t span, int column) const { return low_bits(16, span, column); }
};

struct Q5_K : SixBitFactors<FiveBits::BIAS> {
    using SixBitFactors::SixBitFactors;
    static constexpr ggml::Type TYPE = ggml::Type::Q5_K;
    static constexpr Layout LAYOUT{{{2, 2}, {4, 43}}};
    INLINE Words codes(size_t span, int column) const {
        return low_bits(48, span, column) | bits(words(16 + column) >> int(span), 0, 1, 4);
    }
};

// The file scatters a span's bits, so they are regrouped into three words for each span. Each word
// holds four whole codes, and above them a third of the bits of the last four. The unit and the
// factors move to the front, so that a block is read in address order.
struct Q6_K : Block {
    using Block::Block;
    static constexpr ggml::Type TYPE = ggml::Type::Q6_K;
    static constexpr Layout LAYOUT{{{2, 1}, {1, 16}, {4, 48}}};
    static constexpr int COLUMNS = 256, SPAN = 16, SPANS_UNROLLED = 2, BIAS = 32;
    static constexpr bool HAS_FACTORS = true, REGROUPED = true;
    static constexpr size_t FACTORS = 2, CODES = 18;  // Where they start, once regrouped.

    template <class Word>
    static INLINE Word regrouped_codes(const Word (&three)[3], int which) {
        if (which < 3) return bits(three[which], 0, 6);
        return bits(three[0], 6, 2) | bits(three[1], 6, 2, 2) | bits(three[2], 6, 2, 4);
    }
    INLINE Words codes(size_t span, int column) const {
        const size_t at = CODES + 12 * span;
        const Words three[] = {words(at), words(at + 4), words(at + 8)};
        return regrouped_codes(three, column / 4);
    }
    INLINE Floats unit() const { return halves(0); }
    INLINE Ints factor(size_t span) const {
        return Dots::factor(load_signed_bytes(field(FACTORS + span, 1)));
    }

    // In the file, each 128 columns have 16 words of nibbles, and 8 words of two-bit tops.
    struct Place {
        int low, low_shift, high, high_shift;
        constexpr Place(int four)
            : low(four / 32 * 16 + four % 16),
              low_shift(four % 32 / 16 * 4),
              high(32 + four / 32 * 8 + four % 8),
              high_shift(four % 32 / 8 * 2) {}
    };
    struct __attribute__((packed)) InFile {
        uint32_t codes[48];
        int8_t factors[16];
        uint16_t unit;
    };

    static void regroup(uint8_t *block) {
        const auto file = load<InFile>(block);
        const auto four_codes = [&](Place at) {
            return bits(file.codes[at.low], at.low_shift, 4) |
                   bits(file.codes[at.high], at.high_shift, 2, 4);
        };
        store(block, file.unit);
        memcpy(block + FACTORS, file.factors, sizeof file.factors);
        UNROLLED_FOR (int span = 0; span < 16; span++)
            UNROLLED_FOR (int word = 0; word < 3; word++)
                store(block + CODES + 12 * span + 4 * word,
                      four_codes(4 * span + word) | bits(four_codes(4 * span + 3), 2 * word, 2, 6));
    }
    static void ungroup(uint8_t *block) {
        InFile file = {{}, {}, load<uint16_t>(block)};
        memcpy(file.factors, block + FACTORS, sizeof file.factors);
        for (int four = 0; four < 64; four++) {
            uint32_t three[3];
            memcpy(three, block + CODES + four / 4 * 12, sizeof three);
            const uint32_t codes = regrouped_codes(three, four % 4);
            const Place at(four);
            file.codes[at.low] |= bits(codes, 0, 4, at.low_shift);
            file.codes[at.high] |= bits(codes, 4, 2, at.high_shift);
        }
        store(block, file);
    }
};

template <int BYTES>
struct Unquantised {
    static constexpr Layout LAYOUT{{{BYTES, 32}}};
    static constexpr int COLUMNS = 32, WEIGHT_BYTES = BYTES;
    static constexpr bool QUANTISED = false, REGROUPED = false;
};

struct F32 : Unquantised<4> {
    static constexpr ggml::Type TYPE = ggml::Type::F32;
    static INLINE Floats weights(const uint8_t *at) { return load<Floats>(at); }
};

struct F16 : Unquantised<2> {
    static constexpr ggml::Type TYPE = ggml::Type::F16;
    static INLINE Floats weights(const uint8_t *at) { return load_halves(at); }
};

struct BF16 : Unquantised<2> {
    static constexpr ggml::Type TYPE = ggml::Type::BF16;
    static INLINE Floats weights(const uint8_t *at) { return Floats(load_shorts(at) << 16); }
};

// Of one row's block.
template <class Format>
constexpr int block_bytes() {
    int bytes = 0;
    for (const Fields &fields : Format::LAYOUT) bytes += fields.bytes * fields.count;
    return bytes;
}

template <class Format>
struct Tag {
    using Is = Format;
};

template <class... Formats>
struct FormatList {
    // Calls `action` with the tag of the type's format. False if it has none.
    template <class Action>
    static bool with(ggml::Type type, Action action) {
        return ((type == Formats::TYPE && (action(Tag<Formats>()), true)) || ...);
    }
};

using Formats = FormatList<Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4,
                           F16, BF16, F32>;
