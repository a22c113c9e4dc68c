"""What every process needs: settings, tokens, logs and background tasks."""
