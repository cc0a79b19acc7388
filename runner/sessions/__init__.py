"""Train, Evaluate, Test and Profile. Each owns one tf.Graph and one Session."""
