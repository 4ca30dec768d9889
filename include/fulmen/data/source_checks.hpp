#pragma once

#include <cstddef>
#include <filesystem>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/data/dataset.hpp>
#include <fulmen/data/source.hpp>

namespace fulmen::detail {

/// Fails to compile unless this is one source of batches or several, and names what people pass in their place.
template <class Sources>
constexpr auto require_sources() {
  if constexpr (SeveralSources<Sources> && !LoaderList<Sources>) {
    static_assert([]<std::size_t... I>(std::index_sequence<I...>) {
      return (require_sources<std::tuple_element_t<I, Sources>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<Sources>>{}));
  } else {
    using Given = std::remove_cvref_t<Sources>;
    static_assert(
        !std::is_same_v<Given, at::Tensor>,
        "fulmen: tensors are no source of batches. Pass fulmen::TensorLoader{std::tuple{x, y}, {.batch_size = 32}}.");
    static_assert(!std::is_convertible_v<Sources, std::filesystem::path>,
                  "fulmen: a path is no data. To load a checkpoint, pass {.ckpt_path = path} last.");
    static_assert(
        BatchSource<Sources> || !IndexedDataset<Given>,
        "fulmen: a dataset gives samples, not batches. Pass fulmen::DataLoader{dataset, {.batch_size = 32}}.");
    static_assert(BatchSource<Sources>,
                  "fulmen: this is no source of batches. Pass something that range-for accepts, such as a "
                  "TensorLoader or a std::vector of batches, a pointer to it, or a data module.");
  }
  return true;
}

}  // namespace fulmen::detail
