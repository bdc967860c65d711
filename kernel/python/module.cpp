// `formcast._kernel`. Its Python face is described in `_kernel.pyi`.
#include <nanobind/stl/vector.h>

#include <thread>

#include "matcher.hpp"
#include "python/mask_buffer.hpp"
#include "python/plain_lowering.hpp"
#include "python/read_program.hpp"
#include "recognizer.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace formcast {
namespace {

constexpr size_t kRowsPerThread = 64;  // fewer take less time than starting a thread

struct PyGrammarCache {
    std::shared_ptr<GrammarCache> cache;
};

// `fill_masks` lets go of the GIL, so the GIL alone cannot keep two threads out of one matcher.
class PyMatcher {
  public:
    explicit PyMatcher(Matcher matcher) : matcher_(std::move(matcher)) {}

    template <class Call>
    auto use(Call call) {
        std::lock_guard guard(mutex_);
        return call(matcher_);
    }

  private:
    Matcher matcher_;
    std::mutex mutex_;
};

template <auto method>
auto forward(PyMatcher& self) {
    return self.use([](Matcher& matcher) { return (matcher.*method)(); });
}

void run_without_gil(const std::function<void()>& work) {
    nb::gil_scoped_release released;
    work();
}

void raise_in_python(const Error& error) {
    static constexpr const char* kClasses[] = {"GrammarError", "LimitError", "BudgetError",
                                               "TokenRejected", "OptionError"};
    nb::object type = nb::module_::import_("formcast.errors").attr(kClasses[error.kind]);
    PyErr_SetString(type.ptr(), error.what());
}

void translate(const std::exception_ptr& thrown, void*) {
    try {
        std::rethrow_exception(thrown);
    } catch (const Error& error) {
        raise_in_python(error);
    }
}

// A method of one argument as CPython calls it, without nanobind's dispatch: for the calls of every
// step, that is a good part of the time.
template <void (*method)(PyMatcher&, nb::handle), const char* name>
PyObject* direct(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                 PyObject* keywords) noexcept {
    bool named = keywords && count == 0 && PyTuple_Size(keywords) == 1 &&
                 PyUnicode_CompareWithASCIIString(PyTuple_GetItem(keywords, 0), name) == 0;
    if (!named && (keywords || count != 1))
        return PyErr_Format(PyExc_TypeError, "this method takes one argument, '%s'", name);
    try {
        if (!nb::inst_ready(self)) throw Error(Error::Option, "the matcher was never initialized");
        method(*nb::inst_ptr<PyMatcher>(self), arguments[0]);
        Py_RETURN_NONE;
    } catch (const Error& error) {
        raise_in_python(error);
    } catch (const std::bad_alloc&) {
        PyErr_NoMemory();
    } catch (const std::exception& error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
}

template <void (*method)(PyMatcher&, nb::handle), const char* argument>
PyMethodDef direct_method(const char* name) {
    auto* call = reinterpret_cast<void (*)()>(direct<method, argument>);
    return {name, reinterpret_cast<PyCFunction>(call), METH_FASTCALL | METH_KEYWORDS, nullptr};
}

nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }
std::string_view to_view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// Anything with `__index__`. A value too large to hold is clipped.
Py_ssize_t to_integer(nb::handle value, const char* name) {
    Py_ssize_t number = PyNumber_AsSsize_t(value.ptr(), nullptr);
    if (number != -1 || !PyErr_Occurred()) return number;
    PyErr_Clear();
    throw Error(Error::Option,
                std::string(name) + " must be an int, not " + Py_TYPE(value.ptr())->tp_name);
}

uint32_t to_count(nb::handle value, const char* name) {
    Py_ssize_t number = to_integer(value, name);
    if (number < 0) throw Error(Error::Option, std::string(name) + " must be 0 or more");
    return static_cast<uint32_t>(std::min<Py_ssize_t>(number, kLong));
}

TokenId to_token(nb::handle value) {
    Py_ssize_t number = to_integer(value, "a token");
    return number < 0 || number > kLong ? kNone : static_cast<TokenId>(number);
}

template <auto method>
void fill_row(Matcher& matcher, std::span<Word> row) {
    (matcher.*method)(row.data());
    std::ranges::fill(row.subspan(matcher.vocabulary().words()), 0);
}

template <auto method>
void fill_one(PyMatcher& self, nb::handle words) {
    MaskBuffer buffer(words);
    if (buffer.rows() > 1)
        throw Error(Error::Option,
                    "the mask buffer has several rows: give one, or call fill_masks");
    self.use([&](Matcher& matcher) {
        buffer.require(1, matcher.vocabulary().words());
        fill_row<method>(matcher, buffer.row(0));
    });
}

void accept(PyMatcher& self, nb::handle value) {
    TokenId token = to_token(value);
    self.use([&](Matcher& matcher) {
        if (matcher.try_accept(token)) return;
        size_t size = matcher.vocabulary().size();
        if (token < size) throw Error(Error::Rejected, matcher.objection(token));
        throw Error(Error::Rejected,
                    "the token is not in the vocabulary: give an id of 0 or more, below " +
                        std::to_string(size));
    });
}

size_t fill_draft_masks(PyMatcher& self, nb::iterable drafts, nb::handle words) {
    std::vector<TokenId> tokens;
    for (nb::handle draft : drafts) tokens.push_back(to_token(draft));
    MaskBuffer buffer(words);
    return self.use([&](Matcher& matcher) {
        buffer.require(tokens.size() + 1, matcher.vocabulary().words());
        size_t allowed = 0;
        try {
            fill_row<&Matcher::fill_mask>(matcher, buffer.row(0));
            while (allowed < tokens.size() && matcher.try_accept(tokens[allowed])) {
                fill_row<&Matcher::fill_mask>(matcher, buffer.row(++allowed));
            }
        } catch (...) {
            matcher.rollback(allowed);
            throw;
        }
        matcher.rollback(allowed);
        for (size_t row = allowed + 1; row <= tokens.size(); ++row) {
            std::ranges::copy(buffer.row(allowed), buffer.row(row).begin());
        }
        return allowed;
    });
}

void fill_masks(nb::iterable sequence, nb::handle words, nb::handle thread_count) {
    nb::tuple held(sequence);
    std::vector<PyMatcher*> matchers;
    for (nb::handle item : held) {
        if (!nb::try_cast(item, matchers.emplace_back())) {
            throw Error(Error::Option,
                        std::string("fill_masks takes a Matcher or None for each row, not ") +
                            Py_TYPE(item.ptr())->tp_name);
        }
    }
    size_t threads = to_count(thread_count, "threads"), width = 0;
    for (PyMatcher* row : matchers) {
        if (row)
            width = std::max(
                width, row->use([](Matcher& matcher) { return matcher.vocabulary().words(); }));
    }
    MaskBuffer buffer(words);
    buffer.require(matchers.size(), width);
    if (threads == 0) {
        static const size_t cores = std::thread::hardware_concurrency();
        threads = std::min(cores, matchers.size() / kRowsPerThread);
    }
    threads = std::max<size_t>(1, std::min({threads, matchers.size(), size_t{64}}));

    std::atomic<size_t> next_row{0};
    std::vector<std::exception_ptr> failures(threads);
    auto work = [&](size_t thread) {
        try {
            for (size_t row; (row = next_row++) < matchers.size();) {
                if (!matchers[row]) std::ranges::fill(buffer.row(row), ~Word{0});
                else
                    matchers[row]->use([&](Matcher& matcher) {
                        fill_row<&Matcher::fill_mask>(matcher, buffer.row(row));
                    });
            }
        } catch (...) {
            failures[thread] = std::current_exception();
        }
    };
    {
        nb::gil_scoped_release released;
        std::vector<std::thread> helpers;
        try {
            while (helpers.size() + 1 < threads) helpers.emplace_back(work, helpers.size() + 1);
        } catch (const std::system_error&) {
            // No more threads are to be had, so those that did start share the rows.
        }
        work(0);
        for (std::thread& helper : helpers) helper.join();
    }
    for (const std::exception_ptr& failure : failures) {
        if (failure) std::rethrow_exception(failure);
    }
}

void make_cache(PyGrammarCache* self, nb::tuple tokens, const std::vector<TokenId>& end_tokens,
                const std::vector<TokenId>& specials, size_t cache_bytes, int64_t fuel) {
    std::vector<std::string_view> texts;
    for (nb::handle token : tokens) {
        if (!PyBytes_Check(token.ptr())) {
            throw Error(Error::Option,
                        "token " + std::to_string(texts.size()) + " is of type " +
                            Py_TYPE(token.ptr())->tp_name +
                            ": give each token as bytes, or use Vocabulary.from_tokenizer");
        }
        texts.push_back(to_view(nb::borrow<nb::bytes>(token)));
    }
    nb::gil_scoped_release released;
    auto vocabulary = std::make_unique<Vocabulary>(texts, end_tokens, specials);
    new (self)
        PyGrammarCache{std::make_shared<GrammarCache>(std::move(vocabulary), cache_bytes, fuel)};
}

void bind_matcher(nb::module_& module) {
    static constexpr char kWords[] = "words", kToken[] = "token";
    static PyMethodDef methods[] = {
        direct_method<fill_one<&Matcher::fill_mask>, kWords>("fill_mask"),
        direct_method<fill_one<&Matcher::fill_grammar_mask>, kWords>("fill_grammar_mask"),
        direct_method<accept, kToken>("accept"),
        {}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {}};
    nb::class_<PyMatcher>(module, "Matcher", nb::type_slots(slots))
        .def(
            "__init__",
            [](PyMatcher* self, const PyProgram& program, const PyGrammarCache& cache,
               nb::handle max_tokens) {
                std::optional<uint32_t> budget;
                if (!max_tokens.is_none()) budget = to_count(max_tokens, "max_tokens");
                new (self)
                    PyMatcher(Matcher(program.program, cache.cache, budget, run_without_gil));
            },
            "program"_a, "cache"_a, "max_tokens"_a.none())
        .def("__init__",
             [](PyMatcher* self, PyMatcher& other) {
                 new (self) PyMatcher(other.use([](Matcher& matcher) { return matcher; }));
             })
        .def("fill_draft_masks", fill_draft_masks, "drafts"_a, "words"_a.none())

        .def(
            "allows",
            [](PyMatcher& self, nb::handle value) {
                return self.use(
                    [token = to_token(value)](Matcher& matcher) { return matcher.allows(token); });
            },
            "token"_a.none())
        .def(
            "rollback",
            [](PyMatcher& self, nb::handle n) {
                self.use([count = to_count(n, "n")](Matcher& matcher) { matcher.rollback(count); });
            },
            "n"_a = 1)
        .def("forced_bytes",
             [](PyMatcher& self) { return to_bytes(forward<&Matcher::forced_bytes>(self)); })
        .def_prop_ro("can_end", forward<&Matcher::can_end>)
        .def_prop_ro("must_end", forward<&Matcher::must_end>)
        .def_prop_ro("finished", forward<&Matcher::finished>)
        .def_prop_ro("closing", forward<&Matcher::closing>)
        .def("_spans", [](PyMatcher& self) {
            nb::list spans;
            for (const auto& [name, text] : forward<&Matcher::captures>(self)) {
                spans.append(nb::make_tuple(nb::str(name.data(), name.size()), to_bytes(text)));
            }
            return spans;
        });
}

void bind_recognizer(nb::module_& module) {
    nb::class_<Recognizer>(module, "Recognizer")
        .def("__init__",
             [](Recognizer* self, size_t cache_bytes, int64_t fuel) {
                 new (self) Recognizer(cache_bytes, fuel, run_without_gil);
             })
        .def("is_empty", [](Recognizer& self,
                            const PyProgram& program) { return self.is_empty(program.program); })
        .def("matches",
             [](Recognizer& self, const PyProgram& program, const nb::bytes& text) {
                 return self.matches(program.program, to_view(text));
             })
        .def("probe",
             [](Recognizer& self, const PyProgram& program, const nb::bytes& text) -> nb::object {
                 std::optional<Probe> probe = self.probe(program.program, to_view(text));
                 if (!probe) return nb::none();
                 return nb::make_tuple(probe->offset, probe->can_end, to_bytes(probe->next_bytes),
                                       to_bytes(probe->completion));
             });
}

}  // namespace
}  // namespace formcast

NB_MODULE(_kernel, module) {
    using namespace formcast;
    nb::set_leak_warnings(false);  // shared terminals are module constants, and live to the end
    nb::register_exception_translator(translate);

    nb::class_<PyProgram>(module, "Program")
        .def(
            "__init__",
            [](PyProgram* self, nb::handle root, size_t max_nodes) {
                new (self) PyProgram{read_program(root, max_nodes)};
            },
            "root"_a.none(), "max_nodes"_a)
        .def(
            "__eq__",
            [](const PyProgram& a, const PyProgram& b) { return *a.program == *b.program; },
            nb::is_operator())
        .def_prop_ro("plainly_matches",
                     [](const PyProgram& self) { return self.program->plainly_matches; })
        .def("__hash__",
             [](const PyProgram& self) { return static_cast<Py_hash_t>(self.program->hash >> 2); });

    nb::class_<PyGrammarCache>(module, "GrammarCache")
        .def("__init__", make_cache)
        .def_prop_ro("cached_bytes",
                     [](const PyGrammarCache& self) { return self.cache->cached_bytes(); });

    bind_matcher(module);
    bind_plain_lowering(module);
    bind_recognizer(module);
    module.def("fill_masks", fill_masks, "matchers"_a, "words"_a.none(), "threads"_a);
}
