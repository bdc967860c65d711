#include "matcher.hpp"

namespace formcast {
namespace {

constexpr size_t kMaxForced = 4096;

std::string quoted(std::string_view bytes) {
    std::string text = "'";
    for (char byte : bytes) {
        auto code = static_cast<uint8_t>(byte);
        if (code >= ' ' && code <= '~') text += byte;
        else text += {'\\', 'x', "0123456789abcdef"[code >> 4], "0123456789abcdef"[code & 15]};
    }
    return text + "'";
}

}  // namespace

Matcher::Matcher(ProgramPtr program, std::shared_ptr<GrammarCache> cache,
                 std::optional<uint32_t> max_tokens, SlowRunner run_slowly)
    : cache_(std::move(cache)),
      program_(std::move(program)),
      max_tokens_(std::min(max_tokens.value_or(kLong), kLong)),
      steps_(Step{}) {
    cache_->open(program_, run_slowly, [&](const EpochPtr& epoch) {
        enter(epoch, History<Step>(Step{epoch->start(program_)}));
        check_start();
    });
}

void Matcher::check_start() {
    bool spellable = steps_[0].state != kDead &&
                     (!vocabulary().has_gaps() || epoch_->planner.cost(steps_[0].state) != kNever);
    if (!spellable) {
        throw Error(Error::Grammar,
                    "no text that this vocabulary can spell matches the grammar: it "
                    "is unsatisfiable, or needs characters or tokens that the model lacks");
    }
    if (state().length <= max_tokens_ && !vocabulary().has_gaps()) return;
    Length cost = epoch_->planner.plan(steps_[0].state, max_tokens_).cost;
    steps_.back().witnessed = 0;
    if (cost <= max_tokens_) return;
    throw Error(Error::Budget, "max_tokens=" + std::to_string(max_tokens_) +
                                   " is too few: the shortest valid output found takes " +
                                   std::to_string(cost) + " tokens, so allow at least that many");
}

void Matcher::enter(const EpochPtr& epoch, History<Step> steps) {
    if (program_->has_captures)
        captures_ = std::make_shared<CaptureReader>(*epoch, vocabulary(), steps[0].state);
    steps_ = std::move(steps);
    epoch_ = epoch;
}

// Ids mean nothing in another epoch, so the tokens are read again there.
void Matcher::move_on() {
    std::vector<Step> steps = steps_.items();
    auto run_here = [](const std::function<void()>& work) { work(); };
    cache_->open(program_, run_here, [&](const EpochPtr& epoch) {
        size_t before = epoch->bytes();
        History<Step> moved(Step{.state = epoch->start(program_), .witnessed = steps[0].witnessed});
        for (Step step : View<Step>(steps).subspan(1)) {
            epoch->resources.fuel.refill();
            if (step.state != kFinished)
                step.state = epoch->parser.read(moved.back().state, step.token);
            moved.push(step);
        }
        enter(epoch, std::move(moved));
        bytes_on_arrival_ = epoch->bytes() - before;
    });
}

// May move the matcher, so no state or mask that was looked up before is of use after.
Epoch::Lock Matcher::lock() {
    // A sequence that fills the tables all by itself moves only each time that they double.
    if (cache_->overgrown(*epoch_) && epoch_->bytes() > 2 * bytes_on_arrival_) move_on();
    return epoch_->lock();
}

Length Matcher::tokens_left() const {
    return max_tokens_ == kLong
               ? kLong
               : max_tokens_ - static_cast<Length>(std::min<size_t>(accepted(), max_tokens_));
}

bool Matcher::far_from_limits(const Mask& mask, Length tokens_left) const {
    return (mask.reach < tokens_left || tokens_left == kLong) && !mask.near_cap &&
           !vocabulary().has_gaps();
}

const Mask& Matcher::mask() {
    if (const Mask* known = state().mask.load(std::memory_order_acquire)) return *known;
    Epoch::Lock guard = lock();
    return epoch_->masks.of(steps_.back().state);
}

void Matcher::fill(Word* words, Length tokens_left) {
    if (finished()) {
        std::fill_n(words, vocabulary().words(), 0);
        for (TokenId token : vocabulary().end_tokens()) set_bit(words, token);
        return;
    }
    const Mask& allowed = mask();
    allowed.write(words, vocabulary().words());
    if (far_from_limits(allowed, tokens_left)) return;
    TokenId spared = promised();
    Epoch::Lock guard = lock();
    epoch_->planner.clear_too_costly(steps_.back().state, tokens_left, words);
    if (spared != kNone) set_bit(words, spared);
}

bool Matcher::closing() {
    if (finished() || tokens_left() == kLong || far_from_limits(mask(), tokens_left()))
        return false;
    if (Epoch::Lock guard = lock(); epoch_->planner.all_fit(steps_.back().state, tokens_left()))
        return false;
    std::vector<Word> within(vocabulary().words()), without(vocabulary().words());
    fill_mask(within.data());
    fill_grammar_mask(without.data());
    return within != without;
}

// The next token of the witness, which is always allowed; or kNone.
TokenId Matcher::promised() {
    uint32_t step = steps_.back().witnessed;
    if (step == kNone) return kNone;
    if (step != witness_step_) {
        Epoch::Lock guard = lock();
        Planner& planner = epoch_->planner;
        Plan plan =
            step ? planner.plan(planner.landing(steps_[step - 1].state, steps_[step].token), kLong)
                 : planner.plan(steps_[0].state, max_tokens_);
        witness_ = std::make_shared<std::vector<TokenId>>(std::move(plan.tokens));
        witness_step_ = step;
    }
    return accepted() - step < witness_->size() ? (*witness_)[accepted() - step] : kNone;
}

Id Matcher::read(TokenId token) {
    if (Id known = epoch_->token_transitions.peek(steps_.back().state, token); known != kNone)
        return known;
    Epoch::Lock guard = lock();
    return epoch_->token_transitions.read(steps_.back().state, token);
}

std::optional<Matcher::Step> Matcher::step_by(TokenId token) {
    if (token >= vocabulary().size()) return std::nullopt;
    if (vocabulary().is_end(token) && can_end()) return Step{kFinished, token};
    if (finished()) return std::nullopt;
    bool follows_witness = token == promised();
    Id next = read(token);
    if (next == kDead) return std::nullopt;
    if (follows_witness) return Step{next, token, steps_.back().witnessed};
    Length left = tokens_left();
    if (!vocabulary().has_gaps() && (left == kLong || epoch_->parser[next].length < left)) {
        return Step{next, token};
    }
    Epoch::Lock guard = lock();
    Id landing = epoch_->planner.landing(steps_.back().state, token);
    if (epoch_->planner.cost(landing) >= left) return std::nullopt;
    next = epoch_->parser.read(steps_.back().state, token);  // it may have moved
    return Step{next, token, static_cast<uint32_t>(steps_.size())};
}

bool Matcher::try_accept(TokenId token) {
    std::optional<Step> step = step_by(token);
    if (step) steps_.push(*step);
    return step.has_value();
}

void Matcher::rollback(size_t count) {
    if (count > accepted()) {
        throw Error(Error::Option, "cannot roll back " + std::to_string(count) + " tokens: only " +
                                       std::to_string(accepted()) + " were accepted");
    }
    steps_.pop(count);
    if (witness_step_ > accepted()) witness_step_ = kNone;
}

bool Matcher::must_end() {
    if (finished() || !state().can_end) return finished();
    Epoch::Lock guard = lock();
    return !state().has_special && epoch_->parser.next_bytes(steps_.back().state, 1).empty();
}

std::string Matcher::forced_bytes() {
    std::string forced;
    if (finished()) return forced;
    Epoch::Lock guard = lock();
    Parser& parser = epoch_->parser;
    for (Id at = steps_.back().state; forced.size() < kMaxForced;) {
        if (parser[at].can_end || parser[at].has_special) break;
        std::string bytes = parser.next_bytes(at, 2);
        if (bytes.size() != 1) break;
        forced += bytes;
        at = parser.step(at, static_cast<uint8_t>(bytes[0]));
    }
    return forced;
}

std::vector<Captured> Matcher::captures() {
    if (!program_->has_captures) return {};
    std::vector<TokenId> tokens;
    std::vector<Step> steps = steps_.items();
    for (size_t i = 1; i < steps.size() && steps[i].state != kFinished; ++i)
        tokens.push_back(steps[i].token);
    Epoch::Lock guard = lock();
    if (!captures_->can_go_on_to(tokens))
        captures_ = std::make_shared<CaptureReader>(*epoch_, vocabulary(), steps_[0].state);
    return captures_->read(tokens);
}

std::string Matcher::objection(TokenId token) {
    std::string subject =
        "token " + std::to_string(token) + " (" + quoted(vocabulary().text(token)) + ")";
    std::string place = " after " + std::to_string(accepted()) + " tokens";
    if (finished())
        return subject + " comes after the end token: roll back, or start a new matcher";
    if (read(token) != kDead) return subject + " leaves no way to finish within the budget" + place;
    Epoch::Lock guard = lock();
    std::string bytes = epoch_->parser.next_bytes(steps_.back().state, 256);
    std::string hint =
        bytes.empty() || bytes.size() > 32 ? "" : "; the next byte is one of " + quoted(bytes);
    return subject + " is not allowed" + place + ": take one that the mask allows" + hint;
}

}  // namespace formcast
