"""The array, and the record of the primitives that make it. No particular primitive is here."""
