#pragma once

#include <array>
#include <cstdint>

#include <fulmen/base/count.hpp>
#include <fulmen/base/named.hpp>
#include <fulmen/optim/detail/fused_optimizer.hpp>

namespace fulmen::optim {

/// The options of `SGD`, with PyTorch's defaults.
struct SGDOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  double dampening = 0;     ///< The share of each gradient that is kept out of the momentum.
  double lr = 1e-3;         ///< The learning rate.
  bool maximize = false;    ///< Climb the gradient.
  double momentum = 0;      ///< The share of the last direction that is kept.
  bool nesterov = false;    ///< Look ahead along the momentum. Needs momentum and no dampening.
  double weight_decay = 0;  ///< The L2 penalty.
};

/// Stochastic gradient descent on LibTorch's fused kernel. Write `SGD{parameters(), {.lr = 0.1, .momentum = 0.9}}`.
class SGD : public detail::FusedOptimizer<SGDOptions> {
 public:
  using FusedOptimizer::FusedOptimizer;
};

/// The options of `Adam`, with PyTorch's defaults.
struct AdamOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool amsgrad = false;                     ///< Divide by the largest second moment so far.
  std::array<double, 2> betas{0.9, 0.999};  ///< The decay of the first and second moments.
  double eps = 1e-8;                        ///< Added to the denominator.
  double lr = 1e-3;                         ///< The learning rate.
  bool maximize = false;                    ///< Climb the gradient.
  double weight_decay = 0;                  ///< The L2 penalty, which passes through the moments.
};

/// The options of `AdamW`, with PyTorch's defaults.
struct AdamWOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  bool amsgrad = false;                     ///< Divide by the largest second moment so far.
  std::array<double, 2> betas{0.9, 0.999};  ///< The decay of the first and second moments.
  double eps = 1e-8;                        ///< Added to the denominator.
  double lr = 1e-3;                         ///< The learning rate.
  bool maximize = false;                    ///< Climb the gradient.
  double weight_decay = 1e-2;               ///< Each step shrinks the weights by `lr` times this.
};

/// Adam on LibTorch's fused kernel.
class Adam : public detail::FusedOptimizer<AdamOptions> {
 public:
  using FusedOptimizer::FusedOptimizer;
};

/// Adam with decoupled weight decay, on LibTorch's fused kernel.
class AdamW : public detail::FusedOptimizer<AdamWOptions> {
 public:
  using FusedOptimizer::FusedOptimizer;
};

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

/// Momentum whose direction is made orthogonal, for the matrices of hidden layers.
class Muon : public detail::FusedOptimizer<MuonOptions> {
 public:
  using FusedOptimizer::FusedOptimizer;
};

}  // namespace fulmen::optim
