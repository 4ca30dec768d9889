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
  for (const unsigned char letter : name)
    spaced += std::isalnum(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
  spaced += ' ';
  return std::ranges::any_of(
      words, [&](std::string_view word) { return spaced.find(fmt::format(" {} ", word)) != std::string::npos; });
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
  if (has_word(monitor, {"acc", "accuracy", "auc", "auroc", "bleu", "dice", "f1", "iou", "miou", "precision", "psnr",
                         "r2", "recall", "return", "reward", "ssim"}) &&
      !has_word(monitor, {"cost", "err", "error", "loss", "mae", "mse", "rmse"})) {
    misconfigured(
        "[{}] monitor = '{}' is a plain number, so it cannot tell which way is better. Give {{.mode = Mode::max}}, or "
        "Mode::min.",
        owner, monitor);
  }
  return Mode::min;
}

}  // namespace fulmen::detail
