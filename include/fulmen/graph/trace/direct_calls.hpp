#pragma once

// The dispatcher allocates a stack for each call that reaches a fallback. The operations of a small network get
// kernels of their own, which use one stack again and again.

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include <ATen/ops/abs_ops.h>
#include <ATen/ops/add_ops.h>
#include <ATen/ops/addmm_ops.h>
#include <ATen/ops/clamp_ops.h>
#include <ATen/ops/detach_ops.h>
#include <ATen/ops/div_ops.h>
#include <ATen/ops/elu_ops.h>
#include <ATen/ops/empty_like_ops.h>
#include <ATen/ops/exp_ops.h>
#include <ATen/ops/flatten_ops.h>
#include <ATen/ops/layer_norm_ops.h>
#include <ATen/ops/leaky_relu_ops.h>
#include <ATen/ops/linear_ops.h>
#include <ATen/ops/log_ops.h>
#include <ATen/ops/log_softmax_ops.h>
#include <ATen/ops/matmul_ops.h>
#include <ATen/ops/maximum_ops.h>
#include <ATen/ops/mean_ops.h>
#include <ATen/ops/minimum_ops.h>
#include <ATen/ops/mm_ops.h>
#include <ATen/ops/mse_loss_ops.h>
#include <ATen/ops/mul_ops.h>
#include <ATen/ops/narrow_ops.h>
#include <ATen/ops/neg_ops.h>
#include <ATen/ops/pow_ops.h>
#include <ATen/ops/randn_like_ops.h>
#include <ATen/ops/relu_ops.h>
#include <ATen/ops/reshape_ops.h>
#include <ATen/ops/select_ops.h>
#include <ATen/ops/sigmoid_ops.h>
#include <ATen/ops/silu_ops.h>
#include <ATen/ops/softmax_ops.h>
#include <ATen/ops/softplus_ops.h>
#include <ATen/ops/sqrt_ops.h>
#include <ATen/ops/square_ops.h>
#include <ATen/ops/squeeze_ops.h>
#include <ATen/ops/sub_ops.h>
#include <ATen/ops/sum_ops.h>
#include <ATen/ops/t_ops.h>
#include <ATen/ops/tanh_ops.h>
#include <ATen/ops/unsqueeze_ops.h>
#include <ATen/ops/view_ops.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <fulmen/graph/trace/borrowed.hpp>
#include <fulmen/graph/trace/interception.hpp>

namespace fulmen::detail::graph {

/// The memory that a thread's calls use again and again. A call moves it out meanwhile, since it may lead to another.
struct CallBox {
  c10::Stack results;
  c10::IValue sizes;

  static CallBox& of_this_thread() {
    thread_local CallBox box;
    return box;
  }

  /// Boxes an argument without allocating, and without counting a reference.
  static c10::IValue lend(const auto& argument) { return argument; }
  static c10::IValue lend(const at::Tensor& tensor) { return uncounted(tensor); }
  static c10::IValue lend(const std::optional<at::Tensor>& tensor) { return tensor ? lend(*tensor) : c10::IValue{}; }
  /// One list serves, since these operations take at most one.
  c10::IValue lend(c10::SymIntArrayRef given) {
    if (sizes.use_count() != 1 || !sizes.isList()) sizes = c10::List<std::int64_t>{};
    const c10::List<std::int64_t> list = sizes.toIntList();
    list.clear();
    for (const c10::SymInt& size : given) list.push_back(size.expect_int());
    return sizes;
  }
};

/// The kernel under `call_key` for an operation with this signature.
template <class Signature>
class DirectCatcher;

template <class... Args>
class DirectCatcher<at::Tensor(Args...)> {
 public:
  explicit DirectCatcher(c10::OperatorHandle op) : op_{std::move(op)} {}

  // NOLINTNEXTLINE(performance-unnecessary-value-param): the dispatcher wants the schema's own types
  [[gnu::flatten]] at::Tensor operator()(Args... arguments) const {
    CallBox& spare = CallBox::of_this_thread();
    CallBox box = std::move(spare);
    std::array lent{box.lend(arguments)...};
    const auto give_back = c10::make_scope_exit([&] {
      for (c10::IValue& value : lent) {
        if (value.isTensor()) value.toTensor().unsafeReleaseTensorImpl();
      }
    });
    pass_to_listener({op_, lent, box.results, /*is_boxed=*/false});
    at::Tensor result = std::move(box.results.back()).toTensor();
    box.results.clear();
    spare = std::move(box);
    return result;
  }

 private:
  c10::OperatorHandle op_;
};

template <class Signature>
[[gnu::noinline]] void add_direct_catcher(torch::Library& library, const char* name, const char* overload) {
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  library.impl(c10::toString(op.operator_name()).c_str(), torch::CppFunction{DirectCatcher<Signature>{op}});
}

template <class... Operations>
void add_catchers_for(torch::Library& library) {
  (add_direct_catcher<typename Operations::schema>(library, Operations::name, Operations::overload_name), ...);
}

inline void add_direct_catchers(torch::Library& library) {
  namespace ops = at::_ops;
  add_catchers_for<ops::abs, ops::add_Scalar, ops::add_Tensor, ops::addmm, ops::clamp, ops::detach, ops::div_Scalar,
                   ops::div_Tensor, ops::elu, ops::empty_like, ops::exp, ops::flatten_using_ints, ops::layer_norm,
                   ops::leaky_relu, ops::linear, ops::log, ops::log_softmax_int, ops::matmul, ops::maximum, ops::mean,
                   ops::minimum, ops::mm, ops::mse_loss, ops::mul_Scalar, ops::mul_Tensor, ops::narrow, ops::neg,
                   ops::pow_Tensor_Scalar, ops::randn_like, ops::relu, ops::reshape, ops::select_int, ops::sigmoid,
                   ops::silu, ops::softmax_int, ops::softplus, ops::sqrt, ops::square, ops::squeeze_dim,
                   ops::sub_Scalar, ops::sub_Tensor, ops::sum, ops::t, ops::tanh, ops::unsqueeze, ops::view>(library);
}

}  // namespace fulmen::detail::graph
