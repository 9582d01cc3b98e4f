// dlib's kernel recursive least squares behind a C interface, for dlib_krls.py.
#include <dlib/svm/kernel.h>
#include <dlib/svm/krls.h>

using Point = dlib::matrix<double, DIMENSION, 1>;
using Rbf = dlib::radial_basis_kernel<Point>;
using Krls = dlib::krls<Rbf>;

extern "C" {

Krls* krls_new(double gamma, double tolerance, long max_size) {
  return new Krls(Rbf(gamma), tolerance, max_size);
}
Krls* krls_copy(const Krls* model) { return new Krls(*model); }
void krls_free(Krls* model) { delete model; }
long krls_size(const Krls* model) { return model->dictionary_size(); }

void krls_predict_update(Krls* model, const double* x, const double* y, long n, double* out) {
  for (long i = 0; i < n; ++i) {
    const Point point = dlib::mat(x + i * DIMENSION, DIMENSION);
    out[i] = (*model)(point);
    model->train(point, y[i]);
  }
}
}
