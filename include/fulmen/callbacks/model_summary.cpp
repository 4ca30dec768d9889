#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <vector>

#include <fmt/format.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/callbacks/model_summary.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen {

namespace {

/// A tied tensor counts once.
struct ParameterCount {
  std::int64_t all = 0;
  std::int64_t trainable = 0;
  std::int64_t bytes = 0;

  explicit ParameterCount(const torch::nn::Module& module) {
    for (const at::Tensor& parameter : detail::distinct(module.parameters())) {
      all += parameter.numel();
      trainable += parameter.requires_grad() ? parameter.numel() : 0;
      bytes += parameter.numel() * parameter.element_size();
    }
  }
};

std::string with_thousands(std::int64_t count) {
  std::string text = fmt::to_string(count);
  for (auto end = std::ssize(text) - 3; end > 0; end -= 3) text.insert(static_cast<std::size_t>(end), ",");
  return text;
}

/// `Linear` for `torch::nn::LinearImpl`.
std::string short_type_name(const torch::nn::Module& module) {
  std::string name = module.name().substr(0, module.name().find('<'));
  if (const std::size_t colon = name.rfind(':'); colon != std::string::npos) name.erase(0, colon + 1);
  return name.ends_with("Impl") ? name.substr(0, name.size() - 4) : name;
}

using SummaryRow = std::array<std::string, 4>;

void add_summary_rows(const torch::nn::Module& parent, const std::string& prefix, std::int64_t depth,
                      std::vector<SummaryRow>& rows) {
  if (depth == 0) return;
  for (const auto& child : parent.named_children()) {
    const torch::nn::Module& module = *child.value();
    rows.push_back({detail::printable(prefix + child.key()), detail::printable(short_type_name(module)),
                    with_thousands(ParameterCount{module}.all), module.is_training() ? "train" : "eval"});
    add_summary_rows(module, prefix + child.key() + '.', depth - 1, rows);
  }
}

}  // namespace

std::string summarize(const torch::nn::Module& model, const ModelSummaryOptions& options) {
  std::vector<SummaryRow> rows{{"Name", "Type", "Params", "Mode"}};
  add_summary_rows(model, "", options.max_depth, rows);
  const auto width = [&](std::size_t column) {
    std::size_t widest = 0;
    for (const auto& row : rows) widest = std::max(widest, row.at(column).size());
    return widest;
  };
  const std::array widths{width(0), width(1), width(2)};
  std::string text;
  for (const auto& [name, type, parameters, mode] : rows) {
    if (rows.size() > 1)
      text +=
          fmt::format("{:<{}}  {:<{}}  {:>{}}  {}\n", name, widths[0], type, widths[1], parameters, widths[2], mode);
  }
  const ParameterCount count{model};
  return text + fmt::format("{} parameters ({} trainable, {} frozen), {:.2f} MB\n", with_thousands(count.all),
                            with_thousands(count.trainable), with_thousands(count.all - count.trainable),
                            static_cast<double>(count.bytes) / 1e6);
}

ModelSummary::ModelSummary(ModelSummaryOptions options) : options_{options} {
  detail::OptionChecks{"ModelSummary"}.at_least("max_depth", options.max_depth, -1);
  if (options.stream == nullptr) detail::misconfigured("[ModelSummary] stream is null. Pass stdout or an open file.");
}

void ModelSummary::on_fit_start(RunContext& run, const torch::nn::Module& module) const {
  if (!run.is_global_zero()) return;
  std::fputs(summarize(module, options_).c_str(), options_.stream);
  std::fflush(options_.stream);
}

}  // namespace fulmen
