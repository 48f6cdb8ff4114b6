"""What every job does on the driver: settings, inputs, models, results, changes and forgetting."""
