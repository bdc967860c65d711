// Rows of inputs times strips of weights, a tile at a time. matrix.hpp describes the layout.
//
// A tile's sums stay in registers. Each step loads a few vectors of weights, whose lanes are
// different outputs, and multiplies them by one input of each row. So an output is summed in the
// order of its inputs, in a tile of any size.
#pragma once

constexpr int kStripVectors = kStrip / kLanes, kTileStrips = kTileVectors / kStripVectors;
constexpr Size kLine = 64;

struct Tile {
    const std::byte* weights[kTileVectors];  // The start of each vector's strip.
    // Two strips of the next tile, to fetch from memory while this one is multiplied.
    const std::byte* upcoming[2];
    const std::byte* inputs;
    Size input_bytes, depth;
    float* sums;  // (row, kTileVectors * kLanes)

    // Where a vector's weights are at `offset` in its strip, if each lane has `bytes` of them.
    const std::byte* at(int vector, Size offset, Size bytes) const {
        return weights[vector] + offset + vector % kStripVectors * kLanes * bytes;
    }

    void fetch_upcoming(Size offset) const {
        prefetch(upcoming[0] + offset);
        prefetch(upcoming[1] + offset);
    }
};

template <int Rows>
FORMCAST_INLINE void store_tile(const Floats (&sums)[Rows][kTileVectors], float* to) {
    FORMCAST_EACH(r, Rows) FORMCAST_EACH(v, kTileVectors) {
        store(to + (r * kTileVectors + v) * kLanes, sums[r][v]);
    }
}

// Inputs in float32, by weights that are widened to it as they are loaded.
template <Format Weights>
struct FloatTile {
    static constexpr int kRows = kTileRows;

    static FORMCAST_INLINE Floats weights_at(const Tile& tile, int vector, Size pair, int half) {
        if constexpr (Weights == Format::bfloat16) {
            const std::byte* pairs = tile.at(vector, pair * kLine, 4);
            return half ? second_of_pairs(pairs) : first_of_pairs(pairs);
        }
        Size bytes = bytes_of(1, Weights);
        return load_as(Weights, tile.at(vector, (2 * pair + half) * kStrip * bytes, bytes), kLanes);
    }

    template <int Rows>
    static void run(const Tile& tile) {
        Floats sums[Rows][kTileVectors], weights[kTileVectors];
        FORMCAST_EACH(r, Rows) FORMCAST_EACH(v, kTileVectors) sums[r][v] = splat(0);
        for (Size pair = 0; pair < tile.depth / 2; ++pair) {
            FORMCAST_EACH(half, 2) {
                if (Weights == Format::float32 || !half) {
                    tile.fetch_upcoming(bytes_of((2 * pair + half) * kStrip, Weights));
                }
                FORMCAST_EACH(v, kTileVectors) weights[v] = weights_at(tile, v, pair, half);
                FORMCAST_EACH(r, Rows) {
                    auto* row = reinterpret_cast<const float*>(tile.inputs + r * tile.input_bytes);
                    Floats input = splat(row[2 * pair + half]);
                    FORMCAST_EACH(v, kTileVectors) sums[r][v] = fma(weights[v], input, sums[r][v]);
                }
            }
        }
        store_tile(sums, tile.sums);
    }
};

#ifdef FORMCAST_MULTIPLIES_BFLOAT16
struct BFloat16Tile {
    static constexpr int kRows = kTileRows;

    template <int Rows>
    static void run(const Tile& tile) {
        Floats sums[Rows][kTileVectors];
        Ints weights[kTileVectors];
        FORMCAST_EACH(r, Rows) FORMCAST_EACH(v, kTileVectors) sums[r][v] = splat(0);
        for (Size pair = 0; pair < tile.depth / 2; ++pair) {
            tile.fetch_upcoming(pair * kLine);
            FORMCAST_EACH(v, kTileVectors)
            weights[v] = load_weight_bytes(tile.at(v, pair * kLine, 4));
            FORMCAST_EACH(r, Rows) {
                Ints inputs = splat_word(tile.inputs + r * tile.input_bytes + 4 * pair);
                FORMCAST_EACH(v, kTileVectors)
                sums[r][v] = dot_pairs(weights[v], inputs, sums[r][v]);
            }
        }
        store_tile(sums, tile.sums);
    }
};
#endif

// Each block is summed exactly in integers, and then scaled and added to the floats.
struct Int8Tile {
    static constexpr int kRows = kTileRowsInt8;

    template <int Rows>
    static void run(const Tile& given) {
        const Tile tile = given;  // A copy, so the compiler knows that no store below aliases it.
        FORMCAST_EACH(i, Rows * kTileVectors) store(tile.sums + i * kLanes, splat(0));
        for (Size block = 0; block < tile.depth / kBlock; ++block) {
            auto input = [&](int row) -> const InputBlock& {
                return reinterpret_cast<const InputBlock*>(tile.inputs +
                                                           row * tile.input_bytes)[block];
            };
            Size start = block * Size{sizeof(WeightBlock)}, scales = start + kBlock * kStrip;
            Ints sums[Rows][kTileVectors], weights[kTileVectors];
            FORMCAST_EACH(r, Rows) FORMCAST_EACH(v, kTileVectors) {
                sums[r][v] = start_byte_sums(input(r).offset);
            }
            FORMCAST_KEEP_LOOP
            for (Size i = 0; i < kBlock; i += 4) {
                Size offset = start + i * kStrip;
                tile.fetch_upcoming(offset);
                FORMCAST_EACH(v, kTileVectors)
                weights[v] = load_weight_bytes(tile.at(v, offset, 4));
                FORMCAST_EACH(r, Rows) {
                    Ints inputs = splat_word(input(r).values + i);
                    FORMCAST_EACH(v, kTileVectors)
                    sums[r][v] = dot_bytes(weights[v], inputs, sums[r][v]);
                }
            }
            tile.fetch_upcoming(scales);
            Floats weight_scales[kTileVectors];
            FORMCAST_EACH(v, kTileVectors) {
                weight_scales[v] = load(reinterpret_cast<const float*>(tile.at(v, scales, 4)));
            }
            FORMCAST_EACH(r, Rows) {
                Floats scale = splat(input(r).scale);
                FORMCAST_EACH(v, kTileVectors) {
                    float* total = tile.sums + (r * kTileVectors + v) * kLanes;
                    store(total, fma(to_floats(sums[r][v]) * weight_scales[v], scale, load(total)));
                }
            }
        }
    }
};

template <class Kind>
void multiply_by_tiles(const Product& product) {
    // The last tile may reach past the last strip. It repeats that strip, and drops those results.
    auto strip = [&](Size index) {
        return product.strips[smaller(index, product.strip_count - 1)];
    };
    auto weights = [&](Size index) { return product.weights + strip(index) * product.strip_bytes; };
    alignas(kLine) float sums[Kind::kRows * kTileVectors * kLanes];
    Tile tile{.input_bytes = product.input_bytes, .depth = product.depth, .sums = sums};
    // Tiles of equal heights, since a tile of one row cannot keep the processor busy.
    Size tiles = padded(product.rows, Kind::kRows) / Kind::kRows;

    for (Size first = 0; first < product.strip_count; first += kTileStrips) {
        Size vectors = smaller(kTileStrips, product.strip_count - first) * kStripVectors;
        for (int v = 0; v < kTileVectors; ++v) tile.weights[v] = weights(first + v / kStripVectors);
        for (Size number = 0, row = 0; number < tiles; ++number) {
            Size rows = (product.rows - row) / (tiles - number);
            // The tiles of these strips share out the prefetching of the next strips' weights.
            for (Size i = 0; i < 2; ++i) {
                Size ahead = tiles == 1 ? kTileStrips : number + i * tiles;
                tile.upcoming[i] =
                    weights(ahead < kTileStrips ? first + kTileStrips + ahead : first);
            }
            for (Size r = row; r < row + rows; ++r) {
                for (Size i = 0; i < vectors * kLanes; i += kStrip)
                    prefetch(product.outputs + r * product.output_stride + first * kStrip + i);
            }
            tile.inputs = product.inputs + row * product.input_bytes;
            with_constant<Kind::kRows>(rows, [&](auto n) { Kind::template run<n.value>(tile); });
            for (Size r = 0; r < rows; ++r, ++row) {
                float* outputs = product.outputs + row * product.output_stride + first * kStrip;
                for (Size v = 0; v < vectors; ++v) {
                    Floats sum = load(sums + (r * kTileVectors + v) * kLanes);
                    if (product.bias) {
                        Size start = strip(first + v / kStripVectors) * kStrip;
                        sum = sum + load(product.bias + start + v % kStripVectors * kLanes);
                    }
                    store(outputs + v * kLanes, sum);
                }
            }
        }
    }
}

void multiply(const Product& product) {
#ifdef FORMCAST_MULTIPLIES_BFLOAT16
    if (product.input_format == Format::bfloat16) return multiply_by_tiles<BFloat16Tile>(product);
#endif
    switch (product.weight_format) {
        case Format::float32:
            return multiply_by_tiles<FloatTile<Format::float32>>(product);
        case Format::float16:
            return multiply_by_tiles<FloatTile<Format::float16>>(product);
        case Format::bfloat16:
            return multiply_by_tiles<FloatTile<Format::bfloat16>>(product);
        case Format::int8:
            return multiply_by_tiles<Int8Tile>(product);
    }
}
