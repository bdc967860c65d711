// The fast path of the schema compiler; `formcast/schema/plain.py` says what it is for. It reads
// Python's dicts and makes Python's nodes, so that the general way can take over at any subschema:
//
//   {"type": "object",                          Concat("{", Members(...), "}") is made here,
//    "properties": {"id": {"type": "string"},   with the node that all strings share,
//                   "at": {"oneOf": [...]}}}    and one from a call to `Parts.general`.
//
// It raises no error of its own. A null object means "not plain", and is decided before any
// subschema below is lowered.
#include "python/plain_lowering.hpp"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

namespace nb = nanobind;

namespace formcast::plain {
namespace {

constexpr size_t kLongestEnum = 1000;
constexpr size_t kUncountedSteps = 256;  // less work than this is not worth a call to report it

// The classes of the nodes and the words of a schema, looked up once and kept for good.
struct Words {
    static const Words& get() {
        static const Words words;
        return words;
    }

    nb::handle node(const char* name) const { return nb::object(nodes.attr(name)).release(); }
    static nb::handle word(const char* name) { return PyUnicode_InternFromString(name); }

    nb::handle nodes = nb::module_::import_("formcast.ir.nodes").release();
    nb::handle Choice = node("Choice"), Concat = node("Concat"), Difference = node("Difference"),
               Members = node("Members"), Repeat = node("Repeat"), Rule = node("Rule"),
               Terminal = node("Terminal");
    nb::handle additional = word("additionalProperties"), any = word(""), at = word("at"),
               enum_ = word("enum"), id = word("$id"), items = word("items"),
               max_items = word("maxItems"), min_items = word("minItems"), old_id = word("id"),
               opened = word("opened"), plain_nodes = word("plain_nodes"),
               properties = word("properties"), ref = word("$ref"), required = word("required"),
               slots = word("__slots__"), type = word("type");
};

// A copy of `formcast.schema.plain.Parts`.
struct Parts {
    explicit Parts(nb::object parts) : from(std::move(parts)) {}

    nb::object from, options = from.attr("options"), marks = options.attr("punctuation");
    nb::object colon = marks.attr("colon"), comma = marks.attr("comma"),
               first_key = marks.attr("first_key"), next_key = marks.attr("next_key"),
               close_object = marks.attr("close_object"), open_array = marks.attr("open_array"),
               close_array = marks.attr("close_array"), ordered = options.attr("ordered"),
               extra_keys = options.attr("extra_keys");
    nb::object bare = from.attr("bare"), nullable = from.attr("nullable"),
               not_objects = from.attr("not_objects"), any_key = from.attr("any_key"),
               beyond_untyped = from.attr("beyond_untyped"), beyond_type = from.attr("beyond_type"),
               beyond_reference = from.attr("beyond_reference"),
               beyond_enum = from.attr("beyond_enum"), beyond_scalar = from.attr("beyond_scalar"),
               beyond_array = from.attr("beyond_array"), beyond_object = from.attr("beyond_object"),
               follow = from.attr("follow"), general = from.attr("general"),
               scalar = from.attr("scalar"), count = from.attr("count");
    size_t max_depth = nb::cast<size_t>(from.attr("max_depth")),
           max_nesting = nb::cast<size_t>(from.attr("max_nesting")),
           max_count = nb::cast<size_t>(from.attr("max_count"));
};

// The dict's value for `key`, or a null object.
nb::object find(nb::handle dict, nb::handle key) {
    nb::object value = nb::borrow(PyDict_GetItemWithError(dict.ptr(), key.ptr()));
    if (!value && PyErr_Occurred()) throw nb::python_error();
    return value;
}

bool is_dict(nb::handle value) { return value && PyDict_CheckExact(value.ptr()); }
bool is_list(nb::handle value) { return value && PyList_CheckExact(value.ptr()); }
bool is_text(nb::handle value) { return value && PyUnicode_CheckExact(value.ptr()); }

bool has_any(nb::handle dict, nb::handle keywords) {
    for (auto [key, value] : nb::borrow<nb::dict>(dict)) {
        if (!is_text(key) || PySet_Contains(keywords.ptr(), key.ptr())) return true;
    }
    return false;
}

// Null if it is no `str`, or has a lone surrogate.
std::string_view text_of(nb::handle value) {
    Py_ssize_t size = 0;
    const char* text = is_text(value) ? PyUnicode_AsUTF8AndSize(value.ptr(), &size) : nullptr;
    if (text) return {text, static_cast<size_t>(size)};
    PyErr_Clear();
    return {};
}

// The bytes of `opening`, the string and a closing quote; null if the string needs an escape.
nb::object quoted(nb::handle value, std::string opening) {
    std::string_view text = text_of(value);
    auto is_escaped = [](unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\'; };
    if (!text.data() || std::ranges::any_of(text, is_escaped)) return {};
    opening.append(text).push_back('"');
    return nb::bytes(opening.data(), opening.size());
}

// A node from the values of all its slots, made without the Python frame of its constructor.
template <class... Values>
nb::object make(nb::handle type, const Values&... values) {
    nb::object slots = type.attr(Words::get().slots);
    nb::object node =
        nb::steal(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
    if (!node) throw nb::python_error();
    size_t slot = 0;
    (nb::setattr(node, slots[slot++], nb::cast(values)), ...);
    return node;
}

// Where a subschema stands. The fields are those of `formcast.schema.terms.Subschema`.
struct Position {
    nb::object place, scope;
    size_t depth;
};

// One call from Python, for one `formcast.schema.lower.Lowering`.
class Walk {
  public:
    Walk(const Parts& parts, nb::handle lowering) : parts_(parts), lowering_(lowering) {}

    nb::object attempt(nb::handle schema, Position here) {
        if (!is_dict(schema)) return {};
        auto [type, nullable] = type_of(schema);
        if (!type) return {};
        if (!has_any(schema, parts_.beyond_type))
            return find(nullable ? parts_.nullable : parts_.bare, type);
        if (find(schema, words_.ref)) return reference(schema, here);
        if (find(schema, words_.id) || find(schema, words_.old_id))
            here.scope = here.scope.attr(words_.at)(schema, here.place);

        nb::tuple key = nb::make_tuple(here.scope, reinterpret_cast<uintptr_t>(schema.ptr()));
        if (nb::object known = find(known_, key)) return known;
        if (opened_.size() >= parts_.max_depth || here.depth > parts_.max_nesting) return {};
        if (nb::object rule = find(opened_, key)) {  // it is met within itself
            if (rule.is_none()) opened_[key] = rule = words_.Rule("value");
            return rule;
        }

        opened_[key] = nb::none();
        nb::object node = typed(schema, text_of(type), nullable, here), rule = find(opened_, key);
        nb::del(opened_[key]);
        if (!node) return {};
        if (!rule.is_none()) rule.attr("body") = std::exchange(node, rule);
        known_[key] = node;
        ++subschemas_;
        spend(1, here);
        return node;
    }

  private:
    nb::object lower(nb::handle schema, const Position& here) {
        if (nb::object node = attempt(schema, here)) return node;
        return parts_.general(lowering_, schema, here.place, here.scope, here.depth);
    }

    template <class... Steps>
    nb::object lower_child(nb::handle schema, const Position& parent, Steps... steps) {
        return lower(schema,
                     {nb::make_tuple(parent.place, steps...), parent.scope, parent.depth + 1});
    }

    // The name of the schema's one type besides null, and whether it has null too.
    std::pair<nb::object, bool> type_of(nb::handle schema) const {
        nb::object type = find(schema, words_.type);
        if (!type) return {nb::borrow(words_.any), false};
        bool nullable = is_list(type) && nb::len(type) == 2;
        if (nullable) {
            nb::object first = type[0], second = type[1];
            type = text_of(second) == "null" ? first : text_of(first) == "null" ? second : type;
        }
        return {text_of(type).empty() ? nb::object() : type, nullable};
    }

    nb::object typed(nb::handle schema, std::string_view type, bool nullable,
                     const Position& here) {
        if (nb::object values = find(schema, words_.enum_)) {
            if (has_any(schema, parts_.beyond_enum) || (!type.empty() && type != "string"))
                return {};
            return literals(values, type.empty() || nullable, here);
        }
        nb::object node;
        if (type.empty()) {
            if (has_any(schema, parts_.beyond_untyped) || !(node = object(schema, here))) return {};
            nb::list options(parts_.not_objects);
            options.append(node);
            return choice_of(options);
        } else if (type == "object") {
            if (!has_any(schema, parts_.beyond_object)) node = object(schema, here);
        } else if (type == "array") {
            if (!has_any(schema, parts_.beyond_array)) node = array(schema, here);
        } else if (type == "string" || type == "number" || type == "integer") {
            if (has_any(schema, parts_.beyond_scalar)) return {};
            node = parts_.scalar(lowering_, schema, here.place, here.scope);
            if (node.is_none()) return {};
        }
        return node && nullable ? choice(node, nb::bytes("null")) : node;
    }

    nb::object reference(nb::handle schema, const Position& here) {
        nb::object reference = find(schema, words_.ref);
        std::string_view text = text_of(reference);
        if (!text.starts_with("#/") || text.find('%') != text.npos) return {};
        if (has_any(schema, parts_.beyond_reference)) return {};
        nb::tuple key = nb::make_tuple(here.scope, reference);
        if (nb::object known = find(known_, key)) return known;
        if (opened_.size() >= parts_.max_depth) return {};
        nb::object target = parts_.follow(reference, here.scope);
        if (target.is_none()) return {};
        nb::object value = target[0];
        // A chain of references may be long, or a cycle.
        if (!is_dict(value) || find(value, words_.ref)) return {};
        spend(text.size() / 8, here);
        nb::object node = lower(value, {target[1], target[2], 0});
        known_[key] = node;
        return node;
    }

    nb::object object(nb::handle schema, const Position& here) {
        nb::object properties = find(schema, words_.properties);
        nb::object others = find(schema, words_.additional), names = find(schema, words_.required);
        if (!others) others = properties ? parts_.extra_keys : nb::bool_(true);
        if (!properties) properties = nb::dict();
        if (!names) names = nb::list();
        if (!is_dict(properties) || !is_list(names)) return {};

        nb::set wanted;
        for (nb::handle name : names) {
            if (!is_text(name) || !find(properties, name)) return {};
            wanted.add(name);
        }
        nb::list keys, required, members;
        for (auto [name, value] : nb::borrow<nb::dict>(properties)) {
            nb::object key = quoted(name, "");
            if (!key || value.is(Py_False)) return {};
            if (wanted.contains(name)) required.append(keys.size());
            keys.append(key);
        }
        spend(2 * keys.size() + nb::len(names), here);
        for (nb::handle item : nb::borrow<nb::dict>(properties).items()) {
            nb::object value = lower_child(item[1], here, words_.properties, nb::object(item[0]));
            members.append(concat(keys[members.size()], parts_.colon, value));
        }

        nb::tuple free;
        if (!others.is(Py_False)) {
            nb::object key = parts_.any_key;
            if (keys.size()) key = make(words_.Difference, key, choice_of(keys));
            nb::object value = others.is(Py_True) ? find(parts_.bare, words_.any)
                                                  : lower_child(others, here, words_.additional);
            free = nb::make_tuple(nb::make_tuple(key, concat(parts_.colon, value)));
        }
        bool json_keys = false, open_ended = free.size() > 0;
        nb::object all =
            make(words_.Members, nb::tuple(members), nb::tuple(required), free, parts_.first_key,
                 parts_.next_key, 0, nb::none(), parts_.ordered, json_keys, open_ended);
        return concat(nb::bytes("{"), all, parts_.close_object);
    }

    nb::object array(nb::handle schema, const Position& here) {
        nb::object items = find(schema, words_.items), low = find(schema, words_.min_items),
                   high = find(schema, words_.max_items);
        size_t min = 0, max = parts_.max_count;
        auto read = [](nb::handle count, size_t& into) {
            return !count || (PyLong_CheckExact(count.ptr()) && nb::try_cast(count, into));
        };
        if (!is_dict(items) || !read(low, min) || !read(high, max)) return {};
        if (min > max || max < 2 || max > parts_.max_count) return {};

        nb::object item = lower_child(items, here, words_.items);
        nb::object later = make(words_.Repeat, concat(parts_.comma, item), min ? min - 1 : 0,
                                high ? nb::cast(max - 1) : nb::none());
        nb::object some = concat(item, later, parts_.close_array);
        return concat(parts_.open_array, min ? some : choice(nb::bytes("]"), some));
    }

    nb::object literals(nb::handle values, bool may_be_null, const Position& here) {
        if (!is_list(values) || nb::len(values) == 0 || nb::len(values) > kLongestEnum) return {};
        nb::dict texts;  // an ordered set
        size_t steps = 0;
        for (nb::handle value : values) {
            nb::object text =
                may_be_null && value.is_none() ? nb::bytes("null") : quoted(value, "\"");
            if (!text) return {};
            texts[text] = nb::none();
            steps += 2 + nb::len(text) / 64;
        }
        spend(steps, here);
        nb::list options = texts.keys();
        return options.size() == 1 ? nb::object(options[0]) : words_.Terminal(choice_of(options));
    }

    template <class... Nodes>
    nb::object concat(const Nodes&... parts) const {
        return make(words_.Concat, nb::make_tuple(parts...));
    }

    nb::object choice(nb::handle first, nb::handle second) const {
        return make(words_.Choice, nb::make_tuple(first, second));
    }

    nb::object choice_of(const nb::list& options) const {
        return make(words_.Choice, nb::tuple(options));
    }

    void spend(size_t steps, const Position& here) {
        if ((steps_ += steps) < kUncountedSteps) return;
        parts_.count(lowering_, std::exchange(subschemas_, 0), std::exchange(steps_, 0),
                     here.place);
    }

    const Words& words_ = Words::get();
    const Parts& parts_;
    nb::handle lowering_;
    nb::dict opened_ = nb::cast<nb::dict>(lowering_.attr(words_.opened)),
             known_ = nb::cast<nb::dict>(lowering_.attr(words_.plain_nodes));
    size_t subschemas_ = 0, steps_ = 0;  // not yet reported
};

}  // namespace
}  // namespace formcast::plain

void formcast::bind_plain_lowering(nb::module_& module) {
    nb::class_<plain::Parts>(module, "PlainLowering")
        .def(nb::init<nb::object>())
        .def(
            "lower",
            [](const plain::Parts& self, nb::handle lowering, nb::handle schema, nb::object place,
               nb::object scope, size_t depth) {
                nb::object node =
                    plain::Walk(self, lowering).attempt(schema, {place, scope, depth});
                return node ? node : nb::none();
            },
            nb::arg("lowering"), nb::arg("value").none(), nb::arg("place"), nb::arg("scope"),
            nb::arg("depth"));
}
