#pragma once

// Operations that involve the host: those that draw, and those that cannot simply be put off.

#include <fulmen/graph/ops/row.hpp>

namespace fulmen::detail::graph::ops {

inline Layouts multinomial_sizes(Args args) {
  Sizes sizes = args.view("self").sizes;
  sizes.back() = args.size("num_samples");
  return shapes({sizes});
}

inline Rows draws() {
  Rows rows{{"multinomial", multinomial_sizes},
            {"randperm", [](Args args) { return shapes({{args.size("n")}}); }, nullptr, draws_by_shape},
            {"normal.float_float", given_size, nullptr, draws_by_shape}};
  add_rows(rows, {"rand", "randint", "randn"}, given_size, draws_by_shape);
  add_rows(rows,
           {"bernoulli.float", "bernoulli.p", "cauchy", "exponential", "geometric", "log_normal", "normal.",
            "rand_like", "randint_like", "randn_like", "random", "uniform"},
           like_self, draws_by_shape);
  add_rows(rows,
           {"_sample_dirichlet", "_standard_gamma", "_standard_gamma_grad", "bernoulli", "binomial", "native_dropout",
            "native_dropout_backward", "normal", "poisson"},
           broadcast);
  return rows;
}

inline Rows host_operations() {
  Rows rows;
  add_rows(rows,
           {"_fused_sdp_choice", "_has_same_storage_numel", "_nnpack_available", "_use_cudnn_ctc_loss", "can_cast",
            "cudnn_is_acceptable", "is_same_size", "promote_types", "result_type"},
           nullptr, asks_shape);
  add_rows(rows, {"_pack_padded_sequence", "argwhere", "nonzero_numpy", "where."}, nullptr, data_dependent);
  add_rows(rows,
           {"_pack_padded_sequence_backward", "_pad_packed_sequence", "_reshape_from_tensor", "_rowwise_prune",
            "_saturate_weight_to_fp16", "choose_qparams_optimized", "ctc_loss.Tensor", "nanquantile", "quantile",
            "tensor_split.tensor_indices_or_sections"},
           nullptr, uses_pointers);
  add_rows(rows, {"_has_compatible_shallow_copy_type", "is_set_to", "set", "set_data"}, nullptr, swaps_memory);
  add_rows(rows, {"_local_scalar_dense", "equal"}, scalars);
  return rows;
}

}  // namespace fulmen::detail::graph::ops
