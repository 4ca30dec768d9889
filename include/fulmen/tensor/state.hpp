#pragma once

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

namespace fulmen {

/// A `State` does not hold what was asked of it.
class StateError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What checkpoints are made of. It holds nothing, a bool, an integer, a number, a string, a tensor, or a list or
/// dictionary of states. Copies share their tensors.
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
  State(std::string value);
  State(std::string_view value);
  State(const char* value);
  /// An undefined tensor is nothing.
  State(at::Tensor value);
  State(List value);
  State(Dict value);
  /// A dictionary: `State{{"best", 0.5}, {"wait", 2}}`.
  State(std::initializer_list<std::pair<std::string, State>> entries);
  template <class T>
  State(const std::vector<T>& values) : value_{List(values.begin(), values.end())} {}
  template <class T>
  State(const std::optional<T>& value) {
    if (value) *this = State(*value);
  }

  State(const State& other);
  State(State&&) noexcept;
  ~State();

  /// By value, since the other may be a part of this one.
  State& operator=(State other) noexcept;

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
  [[nodiscard]] const State* find(std::string_view key) const;

  /// Whether this is a dictionary with an entry of that name.
  [[nodiscard]] bool contains(std::string_view key) const { return find(key) != nullptr; }

  /// The entry of that name, which must exist.
  [[nodiscard]] const State& at(std::string_view key) const;

  /// The entry of that name, added if absent. Nothing becomes a dictionary.
  State& operator[](std::string_view key);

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

  [[noreturn]] void mismatch(std::size_t wanted) const;

  /// Without an index, going through a large dictionary by name would take quadratic time.
  void make_index();

  Value value_;
  std::unique_ptr<Index> index_;
};

namespace detail {

/// A saved counter, which must leave room to count on.
std::int64_t saved_count(const State& state, std::string_view key, std::int64_t most = std::int64_t{1} << 53);

/// A value that older checkpoints lack.
template <class T>
T saved_or(const State& state, std::string_view key, T otherwise) {
  const State* saved = state.find(key);
  return saved != nullptr ? saved->as<T>() : std::move(otherwise);
}

/// Takes an entry out of a dictionary. Nothing if there is none.
State take_entry(State& state, std::string_view key);

/// An element of a saved list, which must exist.
const State& saved_element(const State& list, std::size_t index);

}  // namespace detail

}  // namespace fulmen
