"""The CustomResourceDefinitions, generated."""
