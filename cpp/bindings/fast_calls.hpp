// For calls made once a sample, where pybind11's dispatch and casters would cost more than the
// arithmetic: methods in CPython's own convention, and NumPy arrays read and made directly.
#pragma once

#include "bindings.hpp"

namespace klrl::bindings {

// body's result, or `failure` with the exception that pybind11 would have raised.
template <class Body, class Result = std::invoke_result_t<Body>>
Result or_python_error(Body body, std::type_identity_t<Result> failure = -1) noexcept {
  try {
    return body();
  } catch (...) {
    const WithGil gil;
    py::detail::try_translate_exceptions();
    return failure;
  }
}

// A new reference that any thread may copy or drop.
inline std::shared_ptr<PyObject> shared_without_gil(PyObject* object) {
  return {Py_NewRef(object), [](PyObject* held) {
            const WithGil gil;
            Py_DECREF(held);
          }};
}

// Adds py::object Method(T&, py::handle...) to T's class, with `Count` positional arguments.
template <auto Method, std::size_t Count, class T>
void def_fast(py::classh<T>& bound, const char* name) {
  const auto call = [](PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
    const auto body = [&]<std::size_t... I>(std::index_sequence<I...>) {
      const auto held = reinterpret_cast<py::detail::instance*>(self)->get_value_and_holder();
      if (count != Count || !held.holder_constructed()) throw py::type_error("wrong arguments");
      return Method(*held.template value_ptr<T>(), arguments[I]...).release().ptr();
    };
    return or_python_error([&] { return body(std::make_index_sequence<Count>()); }, nullptr);
  };
  static PyMethodDef definition{
      name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(+call)), METH_FASTCALL, ""};
  const auto type = reinterpret_cast<PyTypeObject*>(bound.ptr());
  bound.attr(name) = py::reinterpret_steal<py::object>(PyDescr_NewMethod(type, &definition));
}

template <class T>
PyObject* descriptor_of() {
  static PyObject* const descriptor = py::dtype::of<T>().release().ptr();
  return descriptor;
}

// `value`'s fields if it is an aligned ndarray of T, C-contiguous unless `any_layout`, and else
// null.
template <class T>
const py::detail::PyArray_Proxy* plain_array(py::handle value, bool any_layout = false) {
  const auto& numpy = py::detail::npy_api::get();
  if (Py_TYPE(value.ptr()) != numpy.PyArray_Type_) return nullptr;
  const auto* const array = py::detail::array_proxy(value.ptr());
  const int flags =
      (any_layout ? 0 : int{py::array::c_style}) | py::detail::npy_api::NPY_ARRAY_ALIGNED_;
  PyObject* const wanted = descriptor_of<T>();
  const bool is_t = array->descr == wanted || numpy.PyArray_EquivTypes_(array->descr, wanted);
  return is_t && (array->flags & flags) == flags ? array : nullptr;
}

// Uninitialised, and of shape (rows) if `flat`.
template <class T>
py::array new_array(Index rows, Index columns, bool flat = false) {
  const auto& numpy = py::detail::npy_api::get();
  const Py_intptr_t shape[] = {rows, columns};
  PyObject* const array =
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, Py_NewRef(descriptor_of<T>()), flat ? 1 : 2,
                                  shape, nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

}  // namespace klrl::bindings
