#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>
#include <utility>

#include <fulmen/base/errors.hpp>
#include <fulmen/run/monitor.hpp>

namespace fulmen::detail {

namespace {

/// Whether one of the words in a name is among these.
bool has_word(std::string_view name, std::initializer_list<std::string_view> words) {
  std::string spaced = " ";
  for (unsigned char last = ' '; const unsigned char letter : name) {
    if (std::islower(std::exchange(last, letter)) != 0 && std::isupper(letter) != 0) spaced += ' ';
    spaced += std::isalnum(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
  }
  spaced += ' ';
  const auto is_there = [&](std::string_view word) {  // also in the plural, or with a number
    for (std::size_t at = 0; (at = spaced.find(fmt::format(" {}", word), at)) != std::string::npos; ++at) {
      if (spaced[spaced.find_first_not_of("s0123456789", at + 1 + word.size())] == ' ') return true;
    }
    return false;
  };
  return std::ranges::any_of(words, is_there);
}

}  // namespace

std::optional<double> monitored(const RunContext& run, std::string_view owner, std::string_view monitor, bool strict,
                                std::int64_t& seen) {
  if (const auto value = run.metrics().find(monitor)) {
    const std::int64_t version = run.metric_version(monitor);
    return std::exchange(seen, version) != version || run.options().lightning_compatible ? value : std::nullopt;
  }
  if (run.awaits_validation()) return std::nullopt;
  const auto problem =
      fmt::format("[{}] monitor = '{}' has not been logged. Logged: {}.", owner, monitor, listed_names(run.metrics()));
  if (strict)
    misconfigured(
        "{} Log it, or monitor one of these. If validation_step logs it, give fit validation data, or in a loop of "
        "your own call run.validate first.",
        problem);
  warn(problem);
  return std::nullopt;
}

std::optional<Mode> known_mode(const RunContext& run, std::string_view monitor, std::optional<Mode> given) {
  if (given || run.options().lightning_compatible) return given.value_or(Mode::min);
  return monitor == "step" || monitor == "epoch" ? Mode::max : run.metric_mode(monitor);
}

Mode required_mode(const RunContext& run, std::string_view owner, std::string_view monitor, std::optional<Mode> given) {
  if (const auto mode = known_mode(run, monitor, given)) return *mode;
  if (has_word(monitor, {"acc",         "accuracy", "ap",        "auc",  "auroc",   "bleu",   "corr",
                         "correlation", "dice",     "elo",       "f1",   "iou",     "map",    "mcc",
                         "miou",        "ndcg",     "precision", "psnr", "r2",      "recall", "return",
                         "reward",      "rouge",    "score",     "ssim", "success", "top",    "win"}) &&
      !has_word(monitor, {"cost", "err", "error", "loss", "mae", "mse", "rmse"})) {
    misconfigured(
        "[{}] monitor = '{}' is a plain number, so it cannot tell which way is better. Give {{.mode = Mode::max}}, or "
        "Mode::min.",
        owner, monitor);
  }
  return Mode::min;
}

}  // namespace fulmen::detail
