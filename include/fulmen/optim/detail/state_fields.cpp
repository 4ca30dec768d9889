#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/scalar_tensor.h>
#include <fmt/format.h>

#include <fulmen/optim/detail/state_fields.hpp>

namespace fulmen::detail {

void FieldWriter::buffer(std::string_view name, const at::Tensor& value, bool /*required*/) {
  if (value.defined()) state[name] = value;
}

void FieldWriter::shaped(std::string_view name, const at::Tensor& value, at::IntArrayRef /*sizes*/) {
  buffer(name, value);
}

void FieldWriter::shaped(std::string_view name, const std::deque<at::Tensor>& values, at::IntArrayRef /*sizes*/) {
  state[name] = State::List(values.begin(), values.end());
}

void FieldReader::optional(std::string_view name, bool& value) const {
  value = state->contains(name) && at(name).as<bool>();
}

void FieldReader::buffer(std::string_view name, at::Tensor& value, bool required) const {
  if (required || has(name)) value = filled(name, at::empty_like(parameter), at(name));
}

void FieldReader::shaped(std::string_view name, at::Tensor& value, at::IntArrayRef sizes) const {
  if (has(name)) value = filled(name, at::empty(sizes, parameter.options()), at(name));
}

void FieldReader::shaped(std::string_view name, std::deque<at::Tensor>& values, at::IntArrayRef sizes) const {
  if (!has(name)) return;
  for (const State& saved : at(name).list()) {
    values.push_back(filled(name, at::empty(sizes, parameter.options()), saved));
  }
}

bool FieldReader::has(std::string_view name) const { return state->contains(name) && !at(name).is_none(); }

const State& FieldReader::at(std::string_view name) const {
  if (!state->contains(name)) fail(name, "is missing. Was it saved by another kind of optimizer?");
  return state->at(name);
}

double FieldReader::number(std::string_view name, const State& saved) const {
  if (!saved.is<at::Tensor>()) return saved.as<double>();
  const auto tensor = saved.as<at::Tensor>();
  if (tensor.numel() != 1) fail(name, "is not a single number");
  return fetched(tensor).item<double>();
}

at::Tensor FieldReader::filled(std::string_view name, const at::Tensor& target, const State& saved) const {
  const auto source =
      saved.is<at::Tensor>() ? saved.as<at::Tensor>() : at::scalar_tensor(saved.as<double>(), at::kDouble);
  if (source.sizes() != target.sizes()) {
    fail(name, fmt::format("has shape {}, but {} is needed", c10::str(source.sizes()), c10::str(target.sizes())));
  }
  return target.copy_((source.is_sparse() ? source.to_dense() : fetched(source)).detach());
}

at::Tensor FieldReader::fetched(const at::Tensor& saved) {
  return fetch_saved_tensor != nullptr ? (*fetch_saved_tensor)(saved) : saved;
}

void FieldReader::fail(std::string_view name, std::string_view problem) const {
  throw StateError{fmt::format("[{}] in the state, '{}' {}", kind, name, problem)};
}

}  // namespace fulmen::detail
