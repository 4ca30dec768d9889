#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/GradMode.h>

#include <fulmen/data/dataset.hpp>
#include <fulmen/data/sampler.hpp>
#include <fulmen/tensor/batch.hpp>
#include <fulmen/tensor/device.hpp>
#include <fulmen/tensor/random.hpp>

namespace fulmen::detail {

/// Makes any batch of one pass over a dataset, on any thread, always with the same result.
template <class Dataset, class Collate>
struct BatchMaker {
  std::shared_ptr<Dataset> dataset;
  std::shared_ptr<const Collate> collate;
  RowOrder rows;
  std::int64_t batch_size;
  std::uint64_t seed;
  bool pin_memory;
  std::optional<c10::Stream> stream = stream_of_this_thread();  ///< A new thread would work on the first GPU.

  auto operator()(std::int64_t number) const {
    const c10::AutoGradMode no_grad{false};
    const c10::OptionalStreamGuard as_the_reader{stream};
    auto batch = load(rows.batch<std::size_t>(number, batch_size), number * batch_size);
    if (pin_memory)
      for_each_tensor(batch, [](at::Tensor& tensor) { tensor = tensor.is_cpu() ? tensor.pin_memory() : tensor; });
    return batch;
  }

 private:
  auto load(const std::vector<std::size_t>& indices, std::int64_t first) const
    requires HasSamples<Dataset>
  {
    at::Generator generator = DrawsSamples<Dataset> ? at::detail::createCPUGenerator() : at::Generator{};
    std::vector<decltype(get_sample(*dataset, 0, generator))> samples;
    samples.reserve(indices.size());
    for (const std::size_t index : indices) {
      if constexpr (DrawsSamples<Dataset>) {
        // By its place in the epoch over all ranks, so that a sample which is drawn twice is augmented in two ways.
        const std::int64_t place = rows.place_of(first + std::ssize(samples));
        generator.set_current_seed(mix_seed(seed, static_cast<std::uint64_t>(place)));
      }
      try {
        samples.push_back(get_sample(*dataset, index, generator));
      } catch (...) {
        blame_samples({index});
      }
    }
    try {
      return (*collate)(std::move(samples));
    } catch (...) {
      blame_samples(indices);
    }
  }

  auto load(const std::vector<std::size_t>& indices, std::int64_t /*first*/) const
    requires(!HasSamples<Dataset>)
  {
    try {
      if constexpr (Specializes<decltype(dataset->get_batch(indices)), std::vector>) {
        return (*collate)(dataset->get_batch(indices));
      } else {
        return dataset->get_batch(indices);  // the dataset collates, as LibTorch's Stack does
      }
    } catch (...) {
      blame_samples(indices);
    }
  }
};

}  // namespace fulmen::detail
