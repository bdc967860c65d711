// Takes some queries over one chunk of keys, as in flash attention. All of it is in float32.
//
// The chunk's keys and values are widened into a buffer that stays in the first-level cache, the
// keys transposed so that a vector's lanes are different keys. Then, a few queries at a time, come
// the scores, their exponentials, and the weighted sum of the values.
#pragma once

constexpr float kMinusInfinity = -HUGE_VALF;

// Adds `left` (row, depth) times `right` (depth, Vectors of columns) to `sums`, or to nothing.
template <int Rows, int Vectors, bool Adds>
FORMCAST_INLINE void small_product(const float* left, Size left_stride, const float* right,
                                   Size right_stride, Size depth, float* to, Size to_stride) {
    Floats sums[Rows][Vectors], columns[Vectors];
    FORMCAST_EACH(r, Rows) FORMCAST_EACH(v, Vectors) {
        sums[r][v] = Adds ? load(to + r * to_stride + v * kLanes) : splat(0);
    }
    for (Size k = 0; k < depth; ++k) {
        FORMCAST_EACH(v, Vectors) columns[v] = load(right + k * right_stride + v * kLanes);
        FORMCAST_EACH(r, Rows) {
            Floats factor = splat(left[r * left_stride + k]);
            FORMCAST_EACH(v, Vectors) sums[r][v] = fma(columns[v], factor, sums[r][v]);
        }
    }
    FORMCAST_EACH(r, Rows)
    FORMCAST_EACH(v, Vectors) store(to + r * to_stride + v * kLanes, sums[r][v]);
}

// Null for a key that is not to be read, or that a sliding window has given back.
inline const std::byte* page_of(const Chunk& chunk, const HeadPages& head, Size key) {
    if (key < chunk.begin || key >= chunk.end || chunk.pages[key] < 0) return nullptr;
    return head.data + chunk.pages[key] * bytes_of(head.dim, head.format);
}

inline void fetch(const HeadPages& head, int64_t page) {
    Size bytes = bytes_of(head.dim, head.format);
    for (Size at = 0; page >= 0 && at < bytes; at += kLine) prefetch(head.data + page * bytes + at);
}

template <Format Stored>
FORMCAST_INLINE Floats load_from(const std::byte* page, Size index, Size dim) {
    if (!page || index >= dim) return splat(0);
    return load_as(Stored, page + bytes_of(index, Stored), dim - index);
}

// Fills `keys` as (dim, key) and `values` as (key, dim).
template <Format Stored>
void widen(const Chunk& chunk, float* keys, float* values) {
    Size key_dim = chunk.keys.dim, value_dim = chunk.values.dim;
    Size width = padded(value_dim, kWidestVector);
    for (Size first = 0; first < kChunk; first += kLanes) {
        const std::byte* pages[kLanes];
        for (int i = 0; i < kLanes; ++i) {
            pages[i] = page_of(chunk, chunk.keys, first + i);
            if (first + i < chunk.later_pages)
                fetch(chunk.keys, chunk.pages[chunk.end + first + i]);
        }
        for (Size index = 0; index < key_dim; index += kLanes) {
            Floats square[kLanes];
            FORMCAST_EACH(i, kLanes) square[i] = load_from<Stored>(pages[i], index, key_dim);
            transpose(square);
            FORMCAST_EACH(i, kLanes) store(keys + (index + i) * kChunk + first, square[i]);
        }
    }
    for (Size key = chunk.begin; key < chunk.end; ++key) {
        if (key < chunk.later_pages) fetch(chunk.values, chunk.pages[chunk.end + key]);
        const std::byte* page = page_of(chunk, chunk.values, key);
        for (Size index = 0; index < width; index += kLanes) {
            store(values + key * width + index, load_from<Stored>(page, index, value_dim));
        }
    }
}

// Turns a query's scores into weights, and rescales its earlier sums if one is the greatest so far.
inline void weigh(const Chunk& chunk, float* scores, Softmax& softmax, float* output, Size width) {
    if (chunk.softcap != 0) {
        Floats cap = splat(chunk.softcap);
        for (Size i = 0; i < kChunk; i += kLanes)
            store(scores + i, tanh(load(scores + i) / cap) * cap);
    }
    Size first = softmax.first - chunk.position, last = softmax.last - chunk.position;
    if (first > 0 || last < kChunk - 1) {
        int from = static_cast<int>(first), to = static_cast<int>(last);
        for (int i = 0; i < kChunk; ++i)
            scores[i] = (i < from) | (i > to) ? kMinusInfinity : scores[i];
    }
    Floats earlier = splat(softmax.greatest), greatest = earlier;
    FORMCAST_EACH(v, kChunk / kLanes) greatest = max(greatest, load(scores + v * kLanes));
    greatest = greatest_lane(greatest);
    Floats shrink = exp(earlier - greatest), sums = load(softmax.sums) * shrink;
    FORMCAST_EACH(v, kChunk / kLanes) {
        Floats weights = exp(load(scores + v * kLanes) - greatest);
        store(scores + v * kLanes, weights);
        sums = sums + weights;
    }
    store(softmax.sums, sums);
    softmax.greatest = first_lane(greatest);
    for (Size i = 0; i < width; i += kLanes) store(output + i, load(output + i) * shrink);
}

template <int Rows>
void attend_tile(const Chunk& chunk, Size query, const float* keys, const float* values) {
    constexpr Size kColumns = kTileVectors * kLanes;
    Size key_width = padded(chunk.keys.dim, kWidestVector);
    Size width = padded(chunk.values.dim, kWidestVector);
    Softmax* softmaxes = chunk.softmaxes + query;
    Size end = 0;
    for (int r = 0; r < Rows; ++r) {
        Size seen = smaller(chunk.end, softmaxes[r].last + 1 - chunk.position);
        if (seen > end) end = seen;
    }
    if (end <= chunk.begin) return;

    alignas(kLine) float scores[Rows * kChunk];
    for (Size key = 0; key < kChunk; key += kColumns) {
        small_product<Rows, kTileVectors, false>(chunk.queries + query * key_width, key_width,
                                                 keys + key, kChunk, chunk.keys.dim, scores + key,
                                                 kChunk);
    }
    float* outputs = chunk.outputs + query * width;
    for (int r = 0; r < Rows; ++r)
        weigh(chunk, scores + r * kChunk, softmaxes[r], outputs + r * width, width);

    auto add_values = [&](auto vectors, Size index) {
        small_product<Rows, vectors.value, true>(scores + chunk.begin, kChunk,
                                                 values + chunk.begin * width + index, width,
                                                 end - chunk.begin, outputs + index, width);
    };
    Size index = 0;
    for (; index + kColumns <= width; index += kColumns)
        add_values(Constant<kTileVectors>{}, index);
    for (; index < width; index += kLanes) add_values(Constant<1>{}, index);
}

void attend(const Chunk& chunk) {
    float* keys = chunk.scratch;
    float* values = keys + kChunk * padded(chunk.keys.dim, kWidestVector);
    if (chunk.keys.format == Format::bfloat16) widen<Format::bfloat16>(chunk, keys, values);
    else if (chunk.keys.format == Format::float16) widen<Format::float16>(chunk, keys, values);
    else widen<Format::float32>(chunk, keys, values);
    for (Size query = 0; query < chunk.count; query += kTileRows) {
        with_constant<kTileRows>(chunk.count - query, [&](auto rows) {
            attend_tile<rows.value>(chunk, query, keys, values);
        });
    }
}
