#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/base/errors.hpp>

namespace fulmen {

/// A `State` does not hold what was asked of it.
class StateError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What checkpoints are made of: nothing, a bool, an integer, a number, a string, a tensor, or a list or dictionary of
/// states. Copies share their tensors.
class State {
 public:
  /// States in order.
  using List = std::vector<State>;
  /// Named states in the order of insertion. References to them outlive later insertions.
  using Dict = std::list<std::pair<std::string, State>>;

  State() = default;
  State(std::same_as<bool> auto value) : value_{value} {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  State(Integer value) : value_{static_cast<std::int64_t>(value)} {}
  State(std::floating_point auto value) : value_{static_cast<double>(value)} {}
  State(std::string value) : value_{std::move(value)} {}
  State(std::string_view value) : value_{std::string{value}} {}
  State(const char* value) : value_{std::string{value}} {}
  /// An undefined tensor is nothing.
  State(at::Tensor value) {
    if (value.defined()) value_ = std::move(value);
  }
  State(List value) : value_{std::move(value)} {}
  State(Dict value) : value_{std::move(value)} { make_index(); }
  /// A dictionary: `State{{"best", 0.5}, {"wait", 2}}`.
  State(std::initializer_list<std::pair<std::string, State>> entries) : State(Dict(entries)) {}
  template <class T>
  State(const std::vector<T>& values) : value_{List(values.begin(), values.end())} {}
  template <class T>
  State(const std::optional<T>& value) {
    if (value) *this = State(*value);
  }

  State(const State& other) : value_{other.value_} { make_index(); }
  State(State&&) noexcept = default;
  ~State() = default;

  /// By value, since the other may be a part of this one.
  State& operator=(State other) noexcept {
    value_ = std::move(other.value_);
    index_ = std::move(other.index_);
    return *this;
  }

  /// Whether it holds nothing, as Python's `None`.
  [[nodiscard]] bool is_none() const noexcept { return is<std::monostate>(); }

  /// Whether it holds exactly a `bool`, `std::int64_t`, `double`, `std::string`, `at::Tensor`, `List` or `Dict`.
  template <class T>
  [[nodiscard]] bool is() const noexcept {
    return std::holds_alternative<T>(value_);
  }

  /// The value as any arithmetic type, a string, a tensor, or a `std::vector` or `std::optional` of these.
  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (std::same_as<T, State>) {
      return *this;
    } else if constexpr (std::floating_point<T>) {
      return is<std::int64_t>() ? static_cast<T>(get<std::int64_t>()) : static_cast<T>(get<double>());
    } else if constexpr (std::integral<T> && !std::same_as<T, bool>) {
      return static_cast<T>(get<std::int64_t>());
    } else if constexpr (requires(T optional) { optional.has_value(); }) {
      return is_none() ? T{} : T{as<typename T::value_type>()};
    } else if constexpr (requires(T vector) { vector.emplace_back(); }) {
      T values;
      for (const State& element : list()) values.push_back(element.as<typename T::value_type>());
      return values;
    } else {
      return get<T>();
    }
  }

  /// The elements of a list.
  [[nodiscard]] const List& list() const { return get<List>(); }

  /// The entries of a dictionary.
  [[nodiscard]] const Dict& dict() const { return get<Dict>(); }

  /// The entry of that name, or null if there is none or this is no dictionary.
  [[nodiscard]] const State* find(std::string_view key) const {
    if (!is<Dict>()) return nullptr;
    if (index_) {
      const auto indexed = index_->find(key);
      return indexed == index_->end() ? nullptr : indexed->second;
    }
    const auto found = std::ranges::find(dict(), key, &Dict::value_type::first);
    return found == dict().end() ? nullptr : &found->second;
  }

  /// Whether this is a dictionary with an entry of that name.
  [[nodiscard]] bool contains(std::string_view key) const { return find(key) != nullptr; }

  /// The entry of that name, which must exist.
  [[nodiscard]] const State& at(std::string_view key) const {
    if (const State* found = find(key)) return *found;
    throw StateError{fmt::format("the state has no entry '{}'", detail::printable(key))};
  }

  /// The entry of that name, added if absent. Nothing becomes a dictionary.
  State& operator[](std::string_view key) {
    if (is_none()) value_ = Dict{};
    if (!is<Dict>()) mismatch(Value{Dict{}}.index());
    if (const State* found = find(key)) return const_cast<State&>(*found);
    auto& [name, value] = std::get<Dict>(value_).emplace_back(key, State{});
    if (index_) {
      index_->emplace(name, &value);
    } else {
      make_index();
    }
    return value;
  }

  /// Calls `visitor` with what is held; nothing is `std::monostate`.
  template <class Visitor>
  decltype(auto) visit(Visitor&& visitor) const {
    return std::visit(std::forward<Visitor>(visitor), value_);
  }

 private:
  using Value = std::variant<std::monostate, bool, std::int64_t, double, std::string, at::Tensor, List, Dict>;
  using Index = std::map<std::string_view, const State*>;

  template <class T>
  [[nodiscard]] const T& get() const {
    if (const T* held = std::get_if<T>(&value_)) return *held;
    mismatch(Value{std::in_place_type<T>}.index());
  }

  [[noreturn]] void mismatch(std::size_t wanted) const {
    constexpr std::array kinds{"nothing",  "a bool",   "an integer", "a number",
                               "a string", "a tensor", "a list",     "a dictionary"};
    throw StateError{fmt::format("expected {} in the state, found {}", kinds.at(wanted), kinds.at(value_.index()))};
  }

  /// Without one, going through a large dictionary by name would take quadratic time.
  void make_index() {
    constexpr std::size_t few_entries = 64;
    if (!is<Dict>() || dict().size() <= few_entries) return;
    index_ = std::make_unique<Index>();
    for (const auto& [name, value] : dict()) index_->emplace(name, &value);
  }

  Value value_;
  std::unique_ptr<Index> index_;
};

namespace detail {

/// A saved counter, which must leave room to count on.
inline std::int64_t saved_count(const State& state, std::string_view key, std::int64_t most = std::int64_t{1} << 53) {
  const auto value = state.at(key).as<std::int64_t>();
  if (value < 0 || value > most) throw StateError{fmt::format("in the state, '{}' cannot be {}", key, value)};
  return value;
}

/// A value that older checkpoints lack.
template <class T>
T saved_or(const State& state, std::string_view key, T otherwise) {
  const State* saved = state.find(key);
  return saved != nullptr ? saved->as<T>() : std::move(otherwise);
}

/// Takes an entry out of a dictionary. Nothing if there is none.
inline State take_entry(State& state, std::string_view key) {
  if (!state.contains(key)) return {};
  State taken = std::move(state[key]);
  State::Dict rest = state.dict();
  std::erase_if(rest, [&](const auto& entry) { return entry.first == key; });
  state = std::move(rest);
  return taken;
}

/// An element of a saved list, which must exist.
inline const State& saved_element(const State& list, std::size_t index) {
  if (index >= list.list().size()) throw StateError{"a list in the state is too short"};
  return list.list()[index];
}

}  // namespace detail

}  // namespace fulmen
