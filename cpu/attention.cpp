#include "attention.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "threads.hpp"

namespace formcast::cpu {
namespace {

// The more queries a task has, the more of them share the widening of a chunk.
constexpr Size kTaskQueries = 192;
constexpr Size kAttentionTasksPerThread = 3;

}  // namespace

PagedRows::PagedRows(std::vector<std::vector<int64_t>> tables, const std::vector<Size>& sizes,
                     Size window)
    : tables_(std::move(tables)), window_(window) {
    if (tables_.size() != sizes.size() || window < 0) throw std::invalid_argument("malformed rows");
    for (Size row = 0; row < std::ssize(sizes); ++row) {
        const std::vector<int64_t>& table = tables_[row];
        Size position = std::ssize(table) - sizes[row];
        if (sizes[row] < 1 || position < 0)
            throw std::invalid_argument("a row's size does not fit its table");
        if (*std::min_element(table.begin() + first_seen(position), table.end()) < 0) {
            throw std::invalid_argument("a token sees a page that was given back");
        }
        rows_.push_back({row, tokens(), position, sizes[row]});
        new_pages_.insert(new_pages_.end(), table.begin() + position, table.end());
        last_page_ = std::max(last_page_, *std::max_element(table.begin(), table.end()));
    }
    std::sort(rows_.begin(), rows_.end(),
              [&](const Block& a, const Block& b) { return tables_[a.row] < tables_[b.row]; });
}

void PagedRows::check(const LayerCache& cache) const {
    if (last_page_ >= cache.pages) throw std::invalid_argument("a page is not in the cache");
}

void PagedRows::store(const LayerCache& cache, Size token, const float* keys,
                      const float* values) const {
    for (Size head = 0; head < cache.heads; ++head) {
        Size page = head * cache.pages + new_pages_[token];
        auto write = [&](const float* from, Size dim, std::byte* to) {
            kernels().encode(from + head * dim, dim, cache.format,
                             to + bytes_of(page * dim, cache.format));
        };
        write(keys, cache.key_dim, cache.keys);
        write(values, cache.value_dim, cache.values);
    }
}

Size PagedRows::first_seen(Size position) const {
    return window_ ? std::max<Size>(0, position + 1 - window_) : 0;
}

bool PagedRows::share_chunk(const Block& a, const Block& b, Size position) const {
    if (position + kChunk > std::min(a.position, b.position)) return false;
    const int64_t* pages = tables_[a.row].data() + position;
    return std::equal(pages, pages + kChunk, tables_[b.row].data() + position);
}

std::vector<PagedRows::Task> PagedRows::plan(Size key_heads, Size group, int threads) const {
    Size most = std::max<Size>(kTaskQueries / group, 1);
    if (threads > 1) {
        Size parts = padded(threads * kAttentionTasksPerThread, key_heads) / key_heads;
        most = std::min(most, padded(tokens(), parts) / parts);
    }
    std::vector<Task> tasks;
    Size room = 0;
    for (const Block& row : rows_) {
        Size start = first_seen(row.position) / kChunk * kChunk;
        if (row.size <= room && share_chunk(tasks.back().back(), row, start)) {
            tasks.back().push_back(row);
            room -= row.size;
            continue;
        }
        for (Size done = 0; done < row.size; done += most) {
            Size size = std::min(most, row.size - done);
            tasks.push_back({{row.row, row.place + done, row.position + done, size}});
            room = most - size;
        }
    }
    // The longest tasks go first, so that the threads end together.
    auto cost = [&](const Task& task) {
        Size total = 0;
        for (const Block& it : task)
            total += (it.size + 2) * (it.position + it.size - first_seen(it.position));
        return total;
    };
    std::sort(tasks.begin(), tasks.end(),
              [&](const Task& a, const Task& b) { return cost(a) > cost(b); });
    return tasks;
}

// One task for one key head. Its queries are the `group` query heads of each of its tokens.
class PagedRows::Run {
  public:
    Run(const PagedRows& rows, const Task& task, const LayerCache& cache, Size head, Size group)
        : rows_(rows),
          task_(task),
          cache_(cache),
          head_(head),
          group_(group),
          key_width_(padded(cache.key_dim, kWidestVector)),
          value_width_(padded(cache.value_dim, kWidestVector)) {
        thread_local Buffer<float> floats;
        thread_local Buffer<Softmax> softmaxes;
        Size count = 0;
        for (const Block& block : task) count += block.size * group;
        scratch_ = floats.reserve((kChunk + count) * (key_width_ + value_width_));
        queries_ = scratch_ + kChunk * (key_width_ + value_width_);
        outputs_ = queries_ + count * key_width_;
        std::fill_n(outputs_, count * value_width_, 0.0f);
        softmaxes_ = softmaxes.reserve(count);
    }

    void start(const Scoring& scoring, const float* queries, Size stride) {
        each_query([&](Size query, Size place, Size position, Size head) {
            const float* from = queries + place * stride + head * cache_.key_dim;
            std::transform(from, from + cache_.key_dim, queries_ + query * key_width_,
                           [scale = scoring.scale](float x) { return x * scale; });
            softmaxes_[query] = {.sums = {scoring.sinks ? 1.0f : 0.0f},
                                 .greatest = scoring.sinks ? scoring.sinks[head]
                                                           : std::numeric_limits<float>::lowest(),
                                 .first = rows_.first_seen(position),
                                 .last = position};
        });
    }

    void read_chunks(float softcap) {
        Size begin = std::numeric_limits<Size>::max(), end = 0;
        for (const Block& block : task_) {
            begin = std::min(begin, rows_.first_seen(block.position));
            end = std::max(end, block.position + block.size);
        }
        for (Size position = begin / kChunk * kChunk; position < end; position += kChunk) {
            Size query = 0;
            for (auto block = task_.begin(); block != task_.end();) {
                Chunk chunk = chunk_at(position, query, softcap);
                const Block& first = *block;
                do {
                    chunk.begin =
                        std::min(chunk.begin,
                                 std::max<Size>(rows_.first_seen(block->position) - position, 0));
                    chunk.end = std::min(kChunk, block->position + block->size - position);
                    chunk.count += block->size * group_;
                } while (++block != task_.end() && rows_.share_chunk(first, *block, position));
                query += chunk.count;
                if (chunk.begin >= chunk.end) continue;
                chunk.pages = rows_.tables_[first.row].data() + position;
                chunk.later_pages =
                    std::min(kChunk, first.position + first.size - position - chunk.end);
                kernels().attend(chunk);
            }
        }
    }

    void finish(Size heads, float* outputs) {
        each_query([&](Size query, Size place, Size, Size head) {
            const float* sums = softmaxes_[query].sums;
            const float* from = outputs_ + query * value_width_;
            float factor = 1 / std::accumulate(sums, sums + kWidestVector, 0.0f);
            std::transform(from, from + cache_.value_dim,
                           outputs + (place * heads + head) * cache_.value_dim,
                           [factor](float x) { return x * factor; });
        });
    }

  private:
    template <class Visit>
    void each_query(Visit visit) const {
        Size query = 0;
        for (const Block& block : task_) {
            for (Size token = 0; token < block.size; ++token) {
                for (Size head = head_ * group_; head < (head_ + 1) * group_; ++head) {
                    visit(query++, block.place + token, block.position + token, head);
                }
            }
        }
    }

    // An empty chunk at `position`. The caller adds its pages, and its queries from `query` on.
    Chunk chunk_at(Size position, Size query, float softcap) const {
        auto pages = [&](const std::byte* data, Size dim) {
            return HeadPages{cache_.format,
                             data + bytes_of(head_ * cache_.pages * dim, cache_.format), dim};
        };
        return {.keys = pages(cache_.keys, cache_.key_dim),
                .values = pages(cache_.values, cache_.value_dim),
                .position = position,
                .begin = kChunk,
                .softcap = softcap,
                .queries = queries_ + query * key_width_,
                .softmaxes = softmaxes_ + query,
                .outputs = outputs_ + query * value_width_,
                .scratch = scratch_};
    }

    const PagedRows& rows_;
    const Task& task_;
    const LayerCache& cache_;
    Size head_, group_, key_width_, value_width_;
    float *scratch_, *queries_, *outputs_;
    Softmax* softmaxes_;
};

void PagedRows::attend(const LayerCache& cache, const Scoring& scoring, const float* queries,
                       Size stride, Size heads, float* outputs, int threads) const {
    Size group = heads / cache.heads;
    std::vector<Task> tasks = plan(cache.heads, group, threads);
    parallel_for(std::ssize(tasks) * cache.heads, threads, [&](Size index) {
        Run run(*this, tasks[index / cache.heads], cache, index % cache.heads, group);
        run.start(scoring, queries, stride);
        run.read_chunks(scoring.softcap);
        run.finish(heads, outputs);
    });
}

}  // namespace formcast::cpu
