#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <fulmen/formats/numpy/npy_header.hpp>

namespace fulmen::detail {

/// The array that follows a header, contiguous and in this machine's byte order.
at::Tensor read_npy_data(const NpyHeader& header, const auto& read) {
  std::vector<std::int64_t> shape = header.shape;
  if (header.fortran_order) std::ranges::reverse(shape);
  at::Tensor array = at::empty(shape, header.type);
  char* const begin = static_cast<char*>(array.mutable_data_ptr());
  char* const end = begin + array.nbytes();
  read(begin, array.nbytes());
  if (header.type == at::kBool) std::transform(begin, end, begin, [](char byte) { return byte != 0; });
  const std::size_t word = array.itemsize() / (array.is_complex() ? 2 : 1);
  for (char* place = begin; header.is_swapped && place != end; place += word) std::reverse(place, place + word);
  if (!header.fortran_order) return array;
  std::iota(shape.rbegin(), shape.rend(), 0);
  return array.permute(shape).contiguous();
}

}  // namespace fulmen::detail
