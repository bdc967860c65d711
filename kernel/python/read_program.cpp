#include "python/read_program.hpp"

#include "grammar/non_emptiness.hpp"
#include "util/small_vector.hpp"

namespace nb = nanobind;

namespace formcast {
namespace {

constexpr size_t kUsualNodes = 64;
constexpr unsigned kMaxTerminalNesting = 16;  // deeper ones are read as part of the outer one

// The classes and attribute names of the nodes, looked up once and kept for good.
struct Names {
    static const Names& get() {
        static const Names names;
        return names;
    }

    nb::handle type(const char* name) const { return nb::object(module.attr(name)).release(); }
    static nb::handle word(const char* name) { return PyUnicode_InternFromString(name); }

    nb::handle module = nb::module_::import_("formcast.ir.nodes").release();
    nb::handle Automaton = type("Automaton"), Capture = type("Capture"), Chars = type("Chars"),
               Choice = type("Choice"), Concat = type("Concat"), Difference = type("Difference"),
               Intersection = type("Intersection"), Members = type("Members"),
               Multiple = type("Multiple"), Repeat = type("Repeat"), Rule = type("Rule"),
               Terminal = type("Terminal"), Token = type("Token");
    nb::handle accepting = word("accepting"), body = word("body"), edges = word("edges"),
               excluded = word("excluded"), free = word("free"), json_keys = word("json_keys"),
               listed = word("listed"), max = word("max"), max_tokens = word("max_tokens"),
               min = word("min"), modulus = word("modulus"), name = word("name"),
               open_ended = word("open_ended"), opening = word("opening"),
               options = word("options"), ordered = word("ordered"), parts = word("parts"),
               program = word("program"), ranges = word("ranges"), required = word("required"),
               separator = word("separator"), single_use = word("single_use"),
               token = word("token");
};

[[noreturn]] void ill_formed(const std::string& what) {
    throw Error(Error::Grammar, "ill-formed grammar node: " + what);
}

nb::object field(nb::handle node, nb::handle name) { return nb::getattr(node, name); }

nb::tuple as_tuple(nb::handle value, Py_ssize_t size = -1) {
    if (!PyTuple_Check(value.ptr()))
        ill_formed(std::string("expected a tuple, not ") + Py_TYPE(value.ptr())->tp_name);
    if (size >= 0 && PyTuple_Size(value.ptr()) != size) ill_formed("expected a pair");
    return nb::borrow<nb::tuple>(value);
}

// Saturates, so that a huge count can stand for no limit.
uint64_t as_count(nb::handle value) {
    int overflow = 0;
    long long count =
        PyLong_Check(value.ptr()) ? PyLong_AsLongLongAndOverflow(value.ptr(), &overflow) : -1;
    if (overflow > 0) return ~uint64_t{0};
    if (count < 0) ill_formed("expected an int of 0 or more");
    return static_cast<uint64_t>(count);
}

uint32_t as_number(nb::handle value, uint64_t limit) {
    if (as_count(value) >= limit) ill_formed("a number is out of range");
    return static_cast<uint32_t>(as_count(value));
}

uint32_t as_min(nb::handle value) {
    if (as_count(value) < kLong) return static_cast<uint32_t>(as_count(value));
    throw Error(Error::Limit, "a minimum count is above 2,147,483,646: lower it");
}

// No text is long enough to tell a count this large from no limit.
uint32_t as_max(nb::handle value) {
    return value.is_none() || as_count(value) >= kLong ? kUnbounded
                                                       : static_cast<uint32_t>(as_count(value));
}

class Reader {
  public:
    Reader(size_t& nodes_left, unsigned nesting) : nodes_left_(nodes_left), nesting_(nesting) {}

    ~Reader() {
        for (Id id = 0; id < objects_.size(); ++id) object(id).dec_ref();
    }

    ProgramPtr read(nb::handle root) {
        if (nesting_ == 0) {
            program_.nodes.reserve(kUsualNodes);
            program_.words.reserve(2 * kUsualNodes);
        }
        id_of(root);
        for (Id id = 0; id < objects_.size(); ++id) {
            node_ = {};
            node_.children.start = static_cast<uint32_t>(program_.words.size());
            numbers_.shrink(0);
            read_node(object(id));
            node_.numbers = {static_cast<uint32_t>(program_.words.size()),
                             static_cast<uint32_t>(numbers_.size())};
            program_.words.insert(program_.words.end(), numbers_.begin(), numbers_.end());
            program_.nodes.push_back(node_);
            program_.hash = hash_of(
                program_.hash, pair_key(node_.min, node_.max),
                pair_key(node_.children.size + node_.text.size, node_.kind << 8 | node_.flags));
        }
        program_.hash = hash_of(program_.hash, hash_words(program_.words),
                                std::hash<std::string>{}(program_.characters));
        program_.plainly_matches = plainly_matches(program_);
        return std::make_shared<const Program>(std::move(program_));
    }

  private:
    nb::handle object(Id id) { return reinterpret_cast<PyObject*>(objects_.key(id)); }

    Id id_of(nb::handle node) {
        size_t known = objects_.size();
        Id id = objects_.number(reinterpret_cast<uintptr_t>(node.ptr()));
        if (id < known) return id;
        node.inc_ref();
        spend(1);
        return id;
    }

    void spend(size_t nodes) {
        if (nodes > nodes_left_) {
            throw Error(Error::Limit,
                        "the grammar has more parts than limits.MAX_NODES: make it smaller");
        }
        nodes_left_ -= nodes;
    }

    void add_child(nb::handle child) {
        program_.words.push_back(id_of(child));
        if (++node_.children.size % 8 == 0) spend(1);
    }

    void add_children(nb::handle children) {
        for (nb::handle child : as_tuple(children)) add_child(child);
    }

    void set_text(std::string_view text) {
        spend(text.size() / 32);
        node_.text = {static_cast<uint32_t>(program_.characters.size()),
                      static_cast<uint32_t>(text.size())};
        program_.characters += text;
    }

    void set_name(nb::handle name) {
        Py_ssize_t size = 0;
        const char* text =
            PyUnicode_Check(name.ptr()) ? PyUnicode_AsUTF8AndSize(name.ptr(), &size) : nullptr;
        PyErr_Clear();
        if (!text || size == 0) ill_formed("a name must be a str of some characters");
        set_text({text, static_cast<size_t>(size)});
    }

    void set_flag(Program::Flag flag, nb::handle value) {
        if (nb::bool_(value)) node_.flags |= flag;
    }

    void read_node(nb::handle node) {
        nb::handle type = node.type();
        auto is = [&](nb::handle wanted, Program::Kind kind) {
            return type.is(wanted) && (node_.kind = kind, true);
        };
        if (PyBytes_Check(node.ptr())) {
            auto bytes = nb::borrow<nb::bytes>(node);
            set_text({bytes.c_str(), bytes.size()});
        } else if (is(names_.Concat, Program::Concat) ||
                   is(names_.Intersection, Program::Intersection)) {
            add_children(field(node, names_.parts));
            if (node_.kind == Program::Intersection && !node_.children.size)
                ill_formed("an empty Intersection");
        } else if (is(names_.Terminal, Program::Terminal)) {
            read_terminal(node);
        } else if (is(names_.Choice, Program::Choice)) {
            add_children(field(node, names_.options));
        } else if (is(names_.Rule, Program::Choice)) {
            add_child(field(node, names_.body));
        } else if (is(names_.Repeat, Program::Repeat)) {
            add_child(field(node, names_.body));
            read_counts(node);
        } else if (is(names_.Members, Program::Members)) {
            read_members(node);
        } else if (is(names_.Chars, Program::Chars)) {
            read_chars(node);
        } else if (is(names_.Difference, Program::Difference)) {
            add_child(field(node, names_.body));
            add_child(field(node, names_.excluded));
        } else if (is(names_.Multiple, Program::Multiple)) {
            node_.min = as_number(field(node, names_.modulus), uint64_t{1} << 32);
            if (node_.min == 0) ill_formed("a modulus of 0");
        } else if (is(names_.Automaton, Program::Automaton)) {
            read_automaton(node);
        } else if (is(names_.Token, Program::Token)) {
            nb::object token = field(node, names_.token);
            if (PyLong_Check(token.ptr())) node_.min = as_number(token, kLong);
            else set_name(token);
            set_flag(Program::Required, field(node, names_.required));
        } else if (is(names_.Capture, Program::Capture)) {
            add_child(field(node, names_.body));
            set_name(field(node, names_.name));
            node_.max = as_max(field(node, names_.max_tokens));
            program_.has_captures = true;
        } else {
            ill_formed(std::string("expected a node or bytes, not ") +
                       Py_TYPE(node.ptr())->tp_name);
        }
    }

    void read_counts(nb::handle node) {
        node_.min = as_min(field(node, names_.min));
        node_.max = as_max(field(node, names_.max));
    }

    void read_terminal(nb::handle node) {
        PyProgram* kept = nullptr;
        if (!nb::try_cast(field(node, names_.program), kept, false)) kept = nullptr;
        ProgramPtr inner = kept ? kept->program : nullptr;
        if (!inner && nesting_ < kMaxTerminalNesting) {
            inner = Reader(nodes_left_, nesting_ + 1).read(field(node, names_.body));
            nb::setattr(node, names_.program, nb::cast(PyProgram{inner}));
        }
        program_.single_use |=
            field(node, names_.single_use).is(Py_True) || (inner && inner->single_use);
        if (!inner || inner->nesting >= kMaxTerminalNesting) {
            node_.kind = Program::Intersection;  // of one part, which is a terminal all the same
            return add_child(field(node, names_.body));
        }
        node_.min = static_cast<uint32_t>(program_.terminals.size());
        program_.hash = mix(program_.hash, inner->hash);
        program_.nesting = std::max(program_.nesting, inner->nesting + 1);
        program_.terminals.push_back(std::move(inner));
    }

    void read_chars(nb::handle node) {
        for (nb::handle range : as_tuple(field(node, names_.ranges))) {
            nb::tuple bounds = as_tuple(range, 2);
            uint32_t low = as_number(bounds[0], 0x110000), high = as_number(bounds[1], 0x110000);
            if (low > high || (!numbers_.empty() && low <= numbers_.back())) {
                ill_formed("the ranges of Chars must be ascending and disjoint");
            }
            numbers_.append(std::array{low, high});
        }
        spend(numbers_.size() / 16);
    }

    void read_automaton(nb::handle node) {
        nb::tuple edges = as_tuple(field(node, names_.edges));
        node_.min = static_cast<uint32_t>(edges.size());
        if (node_.min == 0) ill_formed("an Automaton with no state");
        spend(node_.min);
        for (uint32_t state = 0; state < node_.min; ++state) {
            for (nb::handle edge : as_tuple(edges[state])) {
                nb::tuple pair = as_tuple(edge, 2);
                add_child(pair[0]);
                numbers_.append(std::array{state, as_number(pair[1], node_.min)});
            }
        }
        for (nb::handle state : as_tuple(field(node, names_.accepting)))
            numbers_.push(as_number(state, node_.min));
    }

    void read_members(nb::handle node) {
        add_child(field(node, names_.opening));
        add_child(field(node, names_.separator));
        add_children(field(node, names_.listed));
        while (numbers_.size() + 2 < node_.children.size) numbers_.push(0);
        for (nb::handle index : as_tuple(field(node, names_.required)))
            numbers_[as_number(index, numbers_.size())] = 1;
        for (nb::handle pair : as_tuple(field(node, names_.free))) add_children(as_tuple(pair, 2));
        read_counts(node);
        nb::object ordered = field(node, names_.ordered);
        set_flag(ordered.equal(names_.required) ? Program::RequiredOrdered : Program::Ordered,
                 ordered);
        set_flag(Program::JsonKeys, field(node, names_.json_keys));
        set_flag(Program::OpenEnded, field(node, names_.open_ended));
    }

    const Names& names_ = Names::get();
    size_t& nodes_left_;
    unsigned nesting_;
    Numbering objects_;  // by address; each holds a reference
    Program program_;
    Program::Node node_;
    SmallVector<uint32_t> numbers_;
};

}  // namespace

ProgramPtr read_program(nb::handle root, size_t max_nodes) {
    return Reader(max_nodes, 0).read(root);
}

}  // namespace formcast
