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
    for (char byte : bytes) subparse.text = key_bytes_.add(subparse.text, byte);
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
