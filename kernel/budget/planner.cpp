#include "budget/planner.hpp"

#include <queue>
#include <tuple>
#include <unordered_map>

namespace formcast {
namespace {

// A search stops at either of these. Neither depends on what is cached, so nor does its result.
constexpr size_t kSearchedStates = 128;
constexpr size_t kSearchEffort = 8192;

}  // namespace

Plan Planner::plan(Id start, Length enough) {
    struct Visit {
        Id state, from;
        TokenId token;
        Length tokens;  // so far
        Length total;   // with those of its witness
    };
    std::vector<Visit> visits{{start, kNone, kNone, 0, witnesses_.cost(start)}};
    auto later = [&](Id a, Id b) {
        return std::tuple(visits[a].total, parser_[visits[a].state].length, a) >
               std::tuple(visits[b].total, parser_[visits[b].state].length, b);
    };
    std::priority_queue<Id, std::vector<Id>, decltype(later)> open(later);
    open.push(0);
    std::unordered_map<Id, Length> fewest{{start, 0}};
    Id best = 0;
    size_t states = 0, effort = 0;
    auto estimate = [&](Id id) {
        effort += witnesses_.effort(visits[id].state);
        visits[id].total = plus(visits[id].tokens, witnesses_.cost(visits[id].state));
        if (visits[id].total < visits[best].total) best = id;
    };
    auto goes_on = [&] { return visits[best].total > enough && effort < kSearchEffort; };
    while (goes_on() && !open.empty() && states < kSearchedStates) {
        Id from = open.top();
        open.pop();
        if (visits[from].total == kNever) estimate(from);
        Id state = visits[from].state;
        Length tokens = visits[from].tokens + 1;
        if (!goes_on() || tokens >= visits[best].total || tokens > fewest[state] + 1) continue;
        ++states;
        // Until some text can be spelled, the shortest comes first and the witnesses can wait.
        bool spelled = visits[best].total != kNever;
        for (const Landing& landing : spelled ? landings_.of(state) : landings_.exactly(state)) {
            if (!goes_on()) break;
            // A landing may have forgotten a key, so the search goes on from one of its tokens.
            TokenId token = landing.state == kDead ? kNone : allowed_token(state, landing);
            if (token == kNone) continue;
            Id next = restrictions_.pare(parser_.read(state, token));
            auto [known, is_new] = fewest.try_emplace(next, tokens);
            if (!is_new && known->second <= tokens) continue;
            known->second = tokens;
            auto id = static_cast<Id>(visits.size());
            visits.push_back({next, from, token, tokens, kNever});
            if (spelled) estimate(id);
            open.push(id);
        }
    }
    Plan plan{visits[best].total};
    for (Id id = best; id != 0; id = visits[id].from) plan.tokens.push_back(visits[id].token);
    std::ranges::reverse(plan.tokens);
    std::ranges::copy(witnesses_.tokens(visits[best].state), std::back_inserter(plan.tokens));
    return plan;
}

Length Planner::cost(Id state) {
    Length cost = witnesses_.cost(state);
    if (cost != kNever || state == kDead) return cost;
    return searched_costs_.get(state, [&] { return plan(state, kLong).cost; });
}

// Its own token is one of those left.
bool Planner::fits(const Landing& landing, Length tokens_left) {
    if (!vocabulary_.has_gaps() && parser_[landing.state].length < tokens_left) return true;
    return tokens_left == kLong ? cost(landing.state) != kNever : cost(landing.state) < tokens_left;
}

// One of the landing's tokens that the state allows, or kNone.
TokenId Planner::allowed_token(Id state, const Landing& landing) {
    auto is_allowed = [&](TokenId token) {
        resources_.fuel.spend();
        return parser_.read(state, token) != kDead;
    };
    for (View<TokenId> tokens : landing.tokens) {
        if (auto found = std::ranges::find_if(tokens, is_allowed); found != tokens.end())
            return *found;
    }
    for (size_t i = 0; landing.bulk && i < vocabulary_.words(); ++i) {
        for (Word word = landing.bulk_word(i); word; word &= word - 1) {
            auto token = static_cast<TokenId>(32 * i + std::countr_zero(word));
            if (is_allowed(token)) return token;
        }
    }
    return kNone;
}

bool Planner::all_fit(Id state, Length tokens_left) {
    return std::ranges::all_of(landings_.of(state),
                               [&](const Landing& landing) { return fits(landing, tokens_left); });
}

void Planner::clear_too_costly(Id state, Length tokens_left, Word* words) {
    SmallVector<const Landing*, 64> fitting, costly;
    for (const Landing& landing : landings_.of(state))
        (fits(landing, tokens_left) ? fitting : costly).push(&landing);
    auto each_listed = [](View<const Landing*> landings, auto visit) {
        for (const Landing* landing : landings) {
            for (View<TokenId> tokens : landing->tokens) std::ranges::for_each(tokens, visit);
        }
    };
    SmallVector<TokenId, 256> kept;  // a landing that lists a token overrules one in bulk
    if (std::ranges::any_of(costly, &Landing::bulk)) {
        each_listed(fitting, [&](TokenId token) {
            if (has_bit(words, token)) kept.push(token);
        });
    }
    for (const Landing* landing : costly) {
        for (size_t i = 0, end = landing->bulk ? vocabulary_.words() : 0; i < end; ++i)
            words[i] &= ~landing->bulk_word(i);
    }
    each_listed(costly, [&](TokenId token) { clear_bit(words, token); });
    for (TokenId token : kept) set_bit(words, token);
}

}  // namespace formcast
