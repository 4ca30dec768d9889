#pragma once

// What random programs are made of. Each operation takes two matrices of one shape, and gives what broadcasts to it.

#include "support/pch.hpp"

#include <string_view>
#include <vector>

namespace graph_tests {

struct Operation {
  std::string_view name;
  torch::Tensor (*apply)(const torch::Tensor& a, const torch::Tensor& b);
  std::string_view left_to_libtorch{};  ///< All else that it calls, forward and backward, must have kernels.
};

inline std::vector<Operation> elementwise_operations() {
  using T = const torch::Tensor&;
  return {
      {"add", [](T a, T b) { return a + b; }},
      {"add with a factor", [](T a, T b) { return a.add(b, 0.3); }},
      {"sub", [](T a, T b) { return 1 - a.sub(b, 2) + torch::rsub(a, b, 0.5); }},
      {"mul", [](T a, T b) { return -a * b; }},
      {"div", [](T a, T b) { return a / (b.abs() + 0.5); }},
      {"addcmul", [](T a, T b) { return a.addcmul(a, b, 0.3).addcdiv(a, b.square() + 1, 0.7); }},
      {"powers", [](T a, T b) { return a.pow(3) * 0.1 + (b.abs() + 1).pow(-2); }},
      {"roots", [](T a, T b) { return (a.abs() + 0.5).sqrt() + (b.abs() + 0.5).rsqrt(); }},
      {"reciprocal", [](T a, T) { return (a.abs() + 0.5).reciprocal(); }},
      {"exp", [](T a, T b) { return (-a.abs()).exp() + b.clamp_max(1).expm1(); }},
      {"log", [](T a, T b) { return (a.abs() + 0.1).log() + b.abs().log1p(); }},
      {"erf", [](T a, T) { return a.erf(); }},
      {"tanh", [](T a, T) { return a.tanh(); }},
      {"sigmoid", [](T a, T) { return a.sigmoid(); }},
      {"relu", [](T a, T) { return a.relu(); }},
      {"gelu", [](T a, T) { return torch::gelu(a); }},
      {"gelu by tanh", [](T a, T) { return torch::gelu(a, "tanh"); }},
      {"silu", [](T a, T) { return torch::silu(a); }},
      {"elu", [](T a, T) { return torch::elu(a, 0.7); }},
      {"selu", [](T a, T) { return torch::selu(a); }},
      {"softplus", [](T a, T) { return torch::softplus(a, 2, 3); }},
      {"leaky_relu", [](T a, T) { return torch::leaky_relu(a, 0.1); }},
      {"hardtanh", [](T a, T) { return torch::hardtanh(a); }},
      {"clamp", [](T a, T b) { return a.clamp(-0.3, 0.8) + b.clamp_min(0.1); }},
      {"fills",
       [](T a, T b) {
         const auto sizes = a.sizes();
         torch::Tensor sum = a;
         for (const torch::Tensor& fill :
              {torch::ones_like(a), a.new_ones(sizes), torch::ones(sizes, a.options()), torch::full_like(a, 0.5),
               a.new_full(sizes, 2), torch::full(sizes, 3, a.options()), torch::zeros_like(a), a.new_zeros(sizes),
               torch::zeros(sizes, a.options()), a.detach().clone().fill_(1), torch::scalar_tensor(2, a.options())}) {
           sum = sum + (fill.atan() * a) + (fill * b);  // only LibTorch needs it written out
         }
         return sum + a.new_ones(sizes).mul_(b) + torch::scalar_tensor(2, a.options()).atan_();
       },
       "atan"},
      {"extremes", [](T a, T b) { return a.maximum(b + 0.01) - a.minimum(b * 0.3 - 0.01); }},
      {"where", [](T a, T b) { return torch::where((a > 0.1).logical_or(b <= -0.2), a, b); }},
      {"masked_fill", [](T a, T b) { return a.masked_fill((b >= 0.3).logical_not(), 0.25); }},
      {"masks", [](T a, T b) { return a * (((a < 0.2) & ~(b < 0.1)) | (b > 1)); }},
      {"a mask as a factor", [](T a, T b) { return a * (b < 0.2); }},
      {"sin and cos", [](T a, T b) { return a.sin() * (b * 3).cos(); }},
      {"atan, which LibTorch computes", [](T a, T) { return a.atan(); }, "atan"},
      {"celu", [](T a, T) { return torch::celu(a, 0.7); }},
      {"elu with scales",
       [](T a, T b) {
         torch::Tensor own = b.clone();
         return torch::elu(a, 0.7, 1.1, 0.6) + torch::elu_(own);
       }},
      {"hardswish", [](T a, T b) { return torch::hardswish(a * 2) + torch::hardsigmoid(b * 2); }},
      {"mish", [](T a, T) { return torch::mish(a); }},
      {"log_sigmoid", [](T a, T) { return torch::log_sigmoid(a); }},
      {"prelu", [](T a, T b) { return torch::prelu(a, b.sum().tanh().unsqueeze(0)); }},
      {"shrinks", [](T a, T b) { return torch::softshrink(a, 0.3) + torch::hardshrink(b, 0.4); }},
      {"threshold", [](T a, T) { return torch::threshold(a, 0.2, -1); }},
      {"glu", [](T a, T b) { return torch::glu(torch::cat({a, b}, 1)); }},
      {"lerp", [](T a, T b) { return a.lerp(b, 0.3) + a.lerp(b, b.sigmoid()); }},
      {"hypot and sign", [](T a, T b) { return a.hypot(b + 0.01) * b.sign(); }},
      {"comparisons", [](T a, T b) { return a * ((a == b.relu()).logical_and(b != 1) | a.isnan()) + b; }},
      {"integers", [](T a, T) { return a * ((torch::arange(1, 2 * a.size(1), 2) * 3 - 1).clamp_max(20) > 5); }},
      {"a complex product",
       [](T a, T b) { return (torch::complex(a, b) * torch::complex(b + 3, a).conj() - 0.5).abs(); }},
      {"complex parts",
       [](T a, T b) {
         const torch::Tensor z = -torch::complex(a, b);
         const torch::Tensor w = (z * z).add(z, 0.5) / 2 + z.sum(0) * 0.01;
         return torch::real(w) - torch::imag(w);
       }},
  };
}

inline std::vector<Operation> reducing_operations() {
  using T = const torch::Tensor&;
  namespace F = torch::nn::functional;
  return {
      {"sums", [](T a, T b) { return (a.sum(0) + b.sum(1, true)) * 0.1; }},
      {"means", [](T a, T b) { return a.mean() + b.mean(0, true); }},
      {"var", [](T a, T b) { return a.var(0, false) + torch::cat({a, b + 1, a.tanh()}, 1).std(1, true, true); }},
      {"norm", [](T a, T) { return torch::linalg_vector_norm(a, 2, 1, true) + a.norm(1, 0) * 0.1; }},
      {"amax", [](T a, T b) { return a.amax(1, true) - b.amin(0); }, "sum"},
      {"max", [](T a, T b) { return a - b.max() + a.min(); }, "any _local_scalar_dense sum"},
      {"softmax", [](T a, T b) { return a.softmax(1) + b.softmax(0); }},
      {"log_softmax", [](T a, T b) { return a.log_softmax(-1) - b.log_softmax(0); }},
      {"logsumexp", [](T a, T b) { return a.logsumexp(1, true) - b.logsumexp(0); }},
      {"mse_loss", [](T a, T b) { return torch::mse_loss(a, b); }},
      {"huber_loss", [](T a, T b) { return torch::huber_loss(a, b, at::Reduction::None, 0.7); }},
      {"smooth_l1_loss", [](T a, T b) { return torch::smooth_l1_loss(a, b, at::Reduction::Mean, 0.7); }},
      {"logistic loss", [](T a, T b) { return F::binary_cross_entropy_with_logits(a, b.detach().sigmoid()); }},
      {"mm", [](T a, T b) { return a.mm(b.t()).mm(b) / (a.numel() + 1); }},
      {"a Fourier transform",
       [](T a, T b) {
         if (a.numel() == 0) return a;
         const torch::Tensor waves = torch::fft::rfft(a);
         torch::Tensor own = (waves * 0.5).add(torch::fft::rfft(b), 2).clone();
         own.narrow(1, 0, 1).copy_(waves.narrow(1, 0, 1) * waves.narrow(1, 0, 1) * 0.01);
         return torch::fft::irfft(own, a.size(1));
       },
       "_fft_r2c _fft_c2r _fft_c2c new_zeros slice_backward fill zero zeros zeros_like"},
      {"a complex mm",
       [](T a, T b) {
         const torch::Tensor z = torch::complex(a, b);
         return torch::real(z.mm(z.t().conj()).unsqueeze(0).bmm(z.unsqueeze(0)).sum(0)) / (a.numel() + 1);
       }},
      {"addmm", [](T a, T b) { return torch::addmm(a.sum(0), a, b.t().mm(b), 0.5, 0.01).tanh(); }},
      {"linear", [](T a, T b) { return torch::linear(a, b, b.sum(1)).relu().mm(a) / (a.numel() + 1); }},
      {"bmm", [](T a, T b) { return a.unsqueeze(2).bmm(b.unsqueeze(1)).mean(1); }},
      {"mv", [](T a, T b) { return a.mv(b.sum(0)).unsqueeze(1) / (a.numel() + 1); }},
      {"dot", [](T a, T b) { return a.flatten().dot(b.flatten()) / (a.numel() + 1); }},
      {"baddbmm",
       [](T a, T b) { return a.unsqueeze(2).baddbmm(a.unsqueeze(2), b.unsqueeze(2).mean(1, true)).squeeze(2); }},
  };
}

inline std::vector<Operation> moving_operations() {
  using T = const torch::Tensor&;
  return {
      {"transposed", [](T a, T) { return a.t().contiguous().t(); }},
      {"reshaped", [](T a, T) { return a.t().reshape(a.sizes()); }},
      {"flip", [](T a, T b) { return a.flip(1) + b.flip({0, 1}); }},
      {"triangles", [](T a, T b) { return a.tril() + b.triu(1) * torch::ones_like(a, torch::kBool).tril(3); }},
      {"padding",
       [](T a, T b) {
         return torch::constant_pad_nd(torch::cat({a, b}, 1), {1, 0, 2, 0}, 0.5)
             .narrow(0, 1, a.size(0))
             .narrow(1, 0, a.size(1));
       }},
      {"a row", [](T a, T) { return a.slice(0, -1); }},
      {"a column", [](T a, T) { return a.slice(1, 0, 1); }},
      {"cat", [](T a, T b) { return torch::cat({a.slice(1, 1), b.slice(1, 0, 1)}, 1); }},
      {"stack", [](T a, T b) { return torch::stack({a, b}, -1).select(2, 1) + torch::stack({a, b})[0]; }},
      {"every other", [](T a, T b) { return torch::cat({a, b}, 1).slice(1, 1, std::nullopt, 2); }},
      {"whole in place", [](T a, T b) { return a.clone().add_(b).mul_(0.5).relu_(); }},
      {"a copy that outlives a write",
       [](T a, T b) {
         const torch::Tensor sum = a + b;
         const torch::Tensor before = sum.clone();
         return sum.add_(1) * before;
       }},
      {"in place through a view",
       [](T a, T b) {
         torch::Tensor own = a.clone();
         own.slice(1, 0, std::nullopt, 2).add_(b.slice(1, 0, 1));
         own.slice(0, 1, 2).zero_();
         return own;
       }},
      {"copy_",
       [](T a, T b) {
         torch::Tensor own = a * 2;
         own.t().slice(0, 1).copy_(b.t().slice(0, 0, -1));
         return own;
       }},
  };
}

}  // namespace graph_tests
