#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iterator>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/traits.hpp>
#include <fulmen/data/dataset.hpp>
#include <fulmen/data/pass.hpp>

namespace fulmen {
namespace detail {
namespace lookup {  // finds begin and end as range-for does

using std::begin;
using std::end;

template <class T>
concept Iterable = requires(T& range) { begin(range) != end(range); };

auto first(Iterable auto& range) { return begin(range); }
auto last(Iterable auto& range) { return end(range); }

}  // namespace lookup

template <class T>
concept DirectSource = lookup::Iterable<T> || SeekableSource<T>;

template <class T>
concept SourcePointer =
    !DirectSource<T> && requires(T& pointer) { requires DirectSource<std::remove_reference_t<decltype(*pointer)>>; };

template <class T>
concept SourceReference = Specializes<T, std::reference_wrapper> && DirectSource<typename T::type>;

}  // namespace detail

/// Data for the trainer: a range, a `SeekableSource`, or a pointer to one. `std::ref` serves as a pointer.
template <class T>
concept BatchSource =
    detail::DirectSource<std::remove_reference_t<T>> || detail::SourcePointer<std::remove_reference_t<T>> ||
    detail::SourceReference<std::remove_cvref_t<T>>;

namespace detail {

template <BatchSource Source>
auto& dereference(Source& source) {
  if constexpr (SourcePointer<Source>) {
    if (!source) misconfigured("[Trainer] the pointer to the data is null. Pass a loader that exists.");
    return *source;
  } else if constexpr (Specializes<Source, std::reference_wrapper>) {
    return source.get();
  } else {
    return source;
  }
}

/// Each pass gives the same batches: the source is a container, or declares `in_fixed_order`.
template <class T>
concept InFixedOrder = requires(std::remove_const_t<T>& source) { source.at(0), source.swap(source); } ||
                       requires { requires T::in_fixed_order; };

/// The number of batches, if the source knows it.
template <class Source>
std::optional<std::int64_t> length_of(Source& source) {
  if constexpr (requires { std::size(source); }) {
    return static_cast<std::int64_t>(std::size(source));
  } else if constexpr (requires { source.size(); }) {
    return static_cast<std::int64_t>(source.size());
  } else {
    return std::nullopt;
  }
}

/// One of fulmen's loaders, which heed all of a `Pass`.
template <class Source>
concept RowLoader = SeekableSource<Source> && requires(Source& source) { source.salt_for_fit(), source.options(); };

/// The rows of the epoch that one batch stands for, if a pass can begin at any row.
template <class Source>
std::optional<std::int64_t> batch_rows_of([[maybe_unused]] const Source& source) {
  if constexpr (RowLoader<Source>) {
    return source.options().batch_size;
  } else if constexpr (requires { source.rows_of_all_ranks(); }) {
    return source.rows_of_all_ranks();
  } else {
    return std::nullopt;
  }
}

/// The range that holds a pass. Only a seekable source can take `pass` into account.
template <class Source>
decltype(auto) open_pass(Source& source, [[maybe_unused]] Pass pass) {
  if constexpr (SeekableSource<Source>) {
    return source.batches(pass);
  } else {
    return source;
  }
}

// A vector of tensors is a source of batches, but a vector of loaders is several sources.
template <class T>
concept LoaderList = lookup::Iterable<T> && requires {
  requires SeekableSource<typename T::value_type> || SourcePointer<typename T::value_type> ||
               SourceReference<typename T::value_type>;
};

/// A tuple of sources, or a container of loaders.
template <class T>
concept SeveralSources = LoaderList<std::remove_reference_t<T>> || (TupleLike<T> && !BatchSource<T>);

template <class Source>
concept KeepsItsPosition = requires { requires Source::keeps_its_position; };

/// Calls `function(source, index)` for one source, or for each of several.
template <class Sources, class Function>
void for_each_source(Sources& sources, Function function) {
  const auto visit = [&](auto& source, std::size_t index) {
    function(dereference(source), static_cast<std::int64_t>(index));
  };
  if constexpr (LoaderList<Sources>) {
    std::size_t index = 0;
    for (auto& source : sources) visit(source, index++);
  } else if constexpr (SeveralSources<Sources>) {
    for_each_element(sources, visit);
  } else {
    visit(sources, 0);
  }
}

/// Whether reading a few batches of these sources would take them away from the next pass.
template <class Sources>
constexpr bool any_keeps_its_position() {
  if constexpr (LoaderList<Sources>) {
    return any_keeps_its_position<typename Sources::value_type>();
  } else if constexpr (SeveralSources<Sources>) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return (any_keeps_its_position<std::remove_reference_t<std::tuple_element_t<I, Sources>>>() || ...);
    }(std::make_index_sequence<std::tuple_size_v<Sources>>{});
  } else {
    return KeepsItsPosition<std::remove_reference_t<decltype(dereference(std::declval<Sources&>()))>>;
  }
}

/// Has the type of the first of the sources. For `decltype` only.
template <class Sources>
auto& first_source(Sources& sources) {
  if constexpr (LoaderList<Sources>) {
    return dereference(*lookup::first(sources));
  } else if constexpr (SeveralSources<Sources>) {
    return dereference(std::get<0>(sources));
  } else {
    return dereference(sources);
  }
}

/// Fails to compile unless this is one source of batches or several, with a message for each common mistake.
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

}  // namespace detail
}  // namespace fulmen
