#include "parser/subparses.hpp"

namespace formcast {

Id Subparses::head_of(const Subparse& subparse) {
    resources_.fuel.spend();
    uint64_t hash =
        hash_of(pair_key(subparse.owner, subparse.pair), pair_key(subparse.inner, subparse.text),
                pair_key(subparse.forbidden, subparse.tokens_left));
    Table& table = tables_[subparse.program];
    Id id = table.find(hash, [&](Id other) { return subparses_[other] == subparse; });
    if (id == kNone) id = table.insert(hash, subparses_.add(subparse), resources_.pool);
    return Item::kSubparseBit | id;
}

void Subparses::append(Subparse& subparse, std::string_view bytes) {
    if (!subparse.is_key()) subparse.text = Subparse::kUnkept;
    if (!subparse.remembers()) return;
    for (char byte : bytes) {
        subparse.text = subparse.is_json ? append_json(subparse.text, byte)
                                         : key_bytes_.add(subparse.text, byte);
    }
}

// These texts are interned and leave out white space, so that all the ways to lay a value out lead
// to the same states.
Id Subparses::append_json(Id text, char byte) {
    JsonPlace place = text == Subparse::kFresh ? JsonPlace::Outside : key_bytes_[text].place;
    if (text != Subparse::kFresh && is_padding(place, byte)) return text;
    return json_texts_.get(pair_key(text, static_cast<uint8_t>(byte)),
                           [&] { return key_bytes_.add(text, byte, place_after(place, byte)); });
}

std::string Subparses::text(const Subparse& key) const {
    std::string text;
    for (Id id = key.text; id != Subparse::kFresh; id = key_bytes_[id].previous) {
        text.push_back(key_bytes_[id].byte);
    }
    std::ranges::reverse(text);
    return text;
}

}  // namespace formcast
