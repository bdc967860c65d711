// Takes some queries over one chunk of keys, as in flash attention. All of it is in float32.
//
// The chunk's keys and values are widened into a buffer that stays in the first-level cache, the
// keys transposed so that a vector's lanes are different keys. Then, a few queries at a time, come
// the scores, their exponentials, and the weighted sum of the values.
#pragma once

constexpr float kMinusInfinity = -HUGE_VALF;

// to = left (Rows, depth) times right (depth, Vectors of columns). With `Adds`, it is to += that.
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

// A key that no query sees may have no page. Its score is masked, so the last key's stands in.
template <Format Stored>
FORMCAST_INLINE const std::byte* page_of(const Chunk& chunk, const HeadPages& head, Size key) {
    bool has_page = key < chunk.end && chunk.pages[key] >= 0;
    return head.data + chunk.pages[has_page ? key : chunk.end - 1] * bytes_of(head.dim, Stored);
}

template <Format Stored>
FORMCAST_INLINE void fetch(const HeadPages& head, int64_t page) {
    Size bytes = bytes_of(head.dim, Stored);
    for (Size at = 0; page >= 0 && at < bytes; at += kLine) prefetch(head.data + page * bytes + at);
}

// Calls `visit(index, count)` for each vector of `dim` numbers. Only the last may be short.
template <class Visit>
FORMCAST_INLINE void each_vector(Size dim, Visit visit) {
    Size index = 0;
    for (; index + kLanes <= dim; index += kLanes) visit(index, Constant<kLanes>{});
    struct {
        Size value;
    } rest{dim - index};
    if (rest.value) visit(index, rest);
}

// Fills `keys` as (dim, key) and `values` as (key, dim).
template <Format Stored>
void widen(const Chunk& given, float* keys, float* values) {
    const Chunk chunk = given;  // A copy, so the compiler knows that no store below aliases it.
    for (Size first = 0; first < kChunk; first += kLanes) {
        const std::byte* pages[kLanes];
        for (int i = 0; i < kLanes; ++i) {
            Size key = first + i;
            pages[i] = page_of<Stored>(chunk, chunk.keys, key);
            if (key < chunk.later_pages) fetch<Stored>(chunk.keys, chunk.pages[chunk.end + key]);
        }
        each_vector(chunk.keys.dim, [&](Size index, auto count) {
            Floats square[kLanes];
            FORMCAST_EACH(i, kLanes) {
                square[i] = load_as(Stored, pages[i] + bytes_of(index, Stored), count.value);
            }
            transpose(square);
            FORMCAST_EACH(i, kLanes) store(keys + (index + i) * kChunk + first, square[i]);
        });
    }
    Size width = padded(chunk.values.dim, kWidestVector);
    for (Size key = chunk.begin; key < chunk.end; ++key) {
        if (key < chunk.later_pages) fetch<Stored>(chunk.values, chunk.pages[chunk.end + key]);
        const std::byte* page = page_of<Stored>(chunk, chunk.values, key);
        float* row = values + key * width;
        each_vector(chunk.values.dim, [&](Size index, auto count) {
            store(row + index, load_as(Stored, page + bytes_of(index, Stored), count.value));
        });
    }
}

// One step of the online softmax. It turns a query's scores into unnormalized weights, and scales
// the query's earlier sums and output down if this chunk has its greatest score so far.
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
    for (; index + kColumns <= chunk.values.dim; index += kColumns)
        add_values(Constant<kTileVectors>{}, index);
    for (; index < chunk.values.dim; index += kLanes) add_values(Constant<1>{}, index);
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
