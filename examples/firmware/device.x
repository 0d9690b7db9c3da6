/* The board's interrupt handlers: this example has none. */
