#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/detail/fused_optimizer.hpp>
#include <fulmen/optim/detail/state_fields.hpp>

namespace fulmen::optim {

/// How `Muon` scales the rate of a matrix with A rows and B columns.
enum class MuonScaling : std::uint8_t {
  original,            ///< By the root of max(1, A / B).
  match_rms_adamw,     ///< By 0.2 times the root of max(A, B), so that AdamW's rate and decay carry over.
  spectral_unclamped,  ///< By the root of A / B.
};

/// The options of `Muon`, with PyTorch's defaults.
struct MuonOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  MuonScaling adjust_lr_fn = MuonScaling::original;                ///< How the rate follows a matrix's shape.
  double eps = 1e-7;                                               ///< The least norm that is divided by.
  double lr = 1e-3;                                                ///< The learning rate.
  double momentum = 0.95;                                          ///< The share of the last direction that is kept.
  bool nesterov = true;                                            ///< Look ahead along the momentum.
  std::array<double, 3> ns_coefficients{3.4445, -4.7750, 2.0315};  ///< Of the Newton-Schulz polynomial.
  Count ns_steps = 5;                                              ///< Its iterations.
  double weight_decay = 0.1;                                       ///< Decoupled, as in AdamW.
};

}  // namespace fulmen::optim

namespace fulmen::detail {

struct MuonRule {
  using Options = optim::MuonOptions;
  static constexpr std::string_view name = "Muon";
  static constexpr std::array buffer_names{"momentum_buffer"};
  static constexpr bool counts_steps = false;

  static std::size_t buffer_count(const Options& /*options*/) { return 1; }

  static void validate(const Options& options);

  static void check_parameter(const at::Tensor& parameter);

  template <class MaybeConst>
  static void option_fields(MaybeConst& options, auto&& field) {
    static constexpr std::array<std::string_view, 3> scalings{"original", "match_rms_adamw", "spectral_unclamped"};
    std::vector<double> coefficients(options.ns_coefficients.begin(), options.ns_coefficients.end());
    std::int64_t steps = options.ns_steps;
    std::optional<std::string> scaling{scalings.at(static_cast<std::size_t>(options.adjust_lr_fn))};
    field("lr", options.lr);
    field("weight_decay", options.weight_decay);
    field("momentum", options.momentum);
    field("nesterov", options.nesterov);
    field("ns_coefficients", coefficients);
    field("eps", options.eps);
    field("ns_steps", steps);
    field("adjust_lr_fn", scaling);
    if constexpr (!std::is_const_v<MaybeConst>) {
      const auto* known = std::ranges::find(scalings, scaling.value_or("original"));
      if (known == scalings.end() || coefficients.size() != 3)
        throw StateError{"[Muon] the state has an unknown adjust_lr_fn, or other than three ns_coefficients."};
      options.adjust_lr_fn = static_cast<optim::MuonScaling>(known - scalings.begin());
      std::ranges::copy(coefficients, options.ns_coefficients.begin());
      options.ns_steps = steps;
    }
  }

  // The time goes into matrix products, so there is nothing to fuse.
  static bool has_kernel(const at::Tensor& /*parameter*/) { return false; }
  static bool starts_from_zeros(const Options& /*options*/) { return true; }
  static bool update_sparse(const Options& /*options*/, const at::Tensor& /*parameter*/,
                            const at::Tensor& /*gradient*/) {
    return false;
  }

  static void update_one(const Options& options, const at::Tensor& parameter, const at::Tensor& gradient,
                         const OptimizerBuffers& buffers, UpdateCount /*count*/);

 private:
  /// Brings the singular values near 1. As in PyTorch this runs in bfloat16, on the side whose Gram matrix is smaller.
  static at::Tensor orthogonalized(const at::Tensor& matrix, const Options& options);

  static double scale(const at::Tensor& matrix, const Options& options);
};

}  // namespace fulmen::detail

namespace fulmen::optim {

/// Momentum whose direction is made orthogonal, for the matrices of hidden layers: `Muon{matrices, {.lr = 0.02}}`.
class Muon : public detail::FusedOptimizer<detail::MuonRule> {
 public:
  using FusedOptimizer::FusedOptimizer;
};

}  // namespace fulmen::optim
