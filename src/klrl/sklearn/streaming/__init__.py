"""What lets `OnlineGPRegressor` and `KompRegressor` learn a stream and retune on it."""
