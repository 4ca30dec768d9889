#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <new>
#include <optional>
#include <string_view>
#include <utility>

#include <c10/util/Exception.h>

#include <fulmen/base/checks.hpp>
#include <fulmen/tuning/probe.hpp>

namespace fulmen {

// [batch-size-options]
/// How `find_batch_size` searches.
struct FindBatchSizeOptions {
  [[no_unique_address]] detail::NamedOnly named_only{};
  Count max_size = 65'536;    ///< The largest that is tried.
  Count steps_per_trial = 3;  ///< The updates at each size. An optimizer's state is there from the second on.
};
// [/batch-size-options]

namespace detail {

/// Only a GPU's allocator throws a type of its own, so the other errors are known by their text.
inline bool is_out_of_memory(const std::exception& error) {
  const std::string_view text = error.what();
  const auto says = [&](std::string_view words) { return text.find(words) != std::string_view::npos; };
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         dynamic_cast<const std::bad_alloc*>(&error) != nullptr || says("DefaultCPUAllocator: can't allocate memory") ||
         says("CUDA error: out of memory") || says("CUBLAS_STATUS_ALLOC_FAILED");
}

/// Makes up to `steps` updates, and returns the rows of the largest batch, at most `size`.
template <class Run, class Source>
std::int64_t train_briefly(Run& run, Source& source, std::int64_t size, std::int64_t steps) {
  const auto goes_on = [&] { return run.global_step() < steps && !run.should_stop(); };
  std::int64_t rows = 0;
  for (bool had_batch = true; had_batch && goes_on();) {
    had_batch = false;
    auto&& range = open_pass(source, {});
    Cursor cursor{range};
    for (auto batch = cursor.next(); batch && goes_on(); batch = cursor.next()) {
      rows = std::max(rows, std::min(size, batch_size(*batch).value_or(size)));
      run.step(*std::move(batch));
      had_batch = true;
    }
  }
  return rows;
}

}  // namespace detail

/// The largest batch size that fits in memory. It trains on `make_loader(size)`, and gives at most the data's rows.
/// Afterwards, even after an exception, the model's tensors and the random generators are as they were.
template <class A, class S, class P, class... Callbacks, class Model, class MakeLoader>
[[nodiscard]] std::int64_t find_batch_size(const Trainer<A, S, P, Callbacks...>& trainer, Model& model,
                                           MakeLoader make_loader, const FindBatchSizeOptions& options = {}) {
  static_assert(
      requires {
        { make_loader(std::int64_t{1}) } -> BatchSource;
      },
      "fulmen: find_batch_size takes a function from a size to a loader, such as `[&](std::int64_t size) { "
      "return TensorLoader{data, {.batch_size = size}}; }`.");
  detail::OptionChecks{"find_batch_size"}.within("max_size", options.max_size, 1, unlimited / 2);
  detail::OptionChecks{"find_batch_size"}.at_least("steps_per_trial", options.steps_per_trial, 1);
  if (trainer.accelerator().world_size() > 1) {
    detail::misconfigured(
        "[find_batch_size] a rank that runs out of memory would leave the others waiting. Search in one process.");
  }
  const auto rows_that_fit = [&](std::int64_t size) -> std::int64_t {
    try {
      std::int64_t rows = 0;
      detail::with_probe(trainer, model, options.steps_per_trial, [&](auto& run) {
        auto&& loader = make_loader(size);
        rows = detail::train_briefly(run, detail::dereference(loader), size, options.steps_per_trial);
      });
      return rows;
    } catch (const std::exception& error) {
      if (size == 1 || !detail::is_out_of_memory(error)) throw;
      return 0;
    }
  };
  std::int64_t fits = 0;
  std::optional<std::int64_t> fails;
  while (fits + 1 < fails.value_or(options.max_size + 1)) {
    const std::int64_t size =
        fails ? fits + ((*fails - fits) / 2) : std::clamp<std::int64_t>(2 * fits, 1, options.max_size);
    const std::int64_t rows = rows_that_fit(size);
    if (rows > 0 && rows < size) return std::max(fits, rows);
    (rows > 0 ? fits : fails.emplace()) = size;
  }
  if (fits == 0) detail::refuse_empty_data("training");
  return fits;
}

}  // namespace fulmen
